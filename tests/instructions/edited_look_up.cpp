// Look-ups that are not quite a byte shuffle. The pass must refuse each of them.

#include "generators/support.h"
#include "schedules/cpu/block_weights.h"

namespace halmoe::generators {
namespace {

class EditedLookUp : public Generator<EditedLookUp> {
 public:
  GeneratorParam<std::string> edit{"edit", "none"};
  Input<Buffer<uint8_t, 1>> codes{"codes"};
  Output<Buffer<uint8_t, 1>> out{"out"};

  void generate() {
    Buffer<uint8_t> table(edit.value() == "long_table" ? 32 : 16);
    table.fill(1);
    const Var i("i");
    out(i) = table(cast<int32_t>(codes(i)) % table.width());
    out.vectorize(i, edit.value() == "narrow_vector" ? 16 : 32, TailStrategy::RoundUp);
    schedules::cpu::BlockPasses(*this, {codes}).shuffle(table);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::EditedLookUp, edited_look_up)
