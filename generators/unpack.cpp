// One block panel back into the codes and the scales of its rows.

#include "schedules/cpu/unpack.h"
#include "generators/format_params.h"

namespace halmoe::generators {
namespace {

class UnpackCodes : public Generator<UnpackCodes> {
 public:
  EncodingParam encoding{"encoding"};
  Input<Buffer<void, 4>> codes{"codes"};  // (position, word, step, panel)
  Output<Buffer<uint8_t, 2>> out{"out"};  // (byte, row)

  void configure() { codes.set_type(encoding == layouts::Encoding::fp8 ? UInt(8) : UInt(32)); }

  void generate() {
    auto stages = algorithms::unpack_codes(encoding, codes, codes.dim(2).max());
    out = stages.out;
    require_dense_rows(codes);
    allow_any_strides(out);
    schedule(*this, schedules::cpu::unpack_codes, stages);
  }
};

class UnpackNumbers : public Generator<UnpackNumbers> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<void, 3>> plane{"plane"};  // (position, group, panel)
  Output<Buffer<void, 2>> out{"out"};     // (group, row)

  void configure() {
    const Type stored = type == DType::i8 ? UInt(8) : storage_type(type);
    plane.set_type(stored);
    out.set_type(stored);
  }

  void generate() {
    auto stages = algorithms::unpack_numbers(plane, type == DType::i8);
    out = stages.out;
    require_dense_rows(plane);
    allow_any_strides(out);
    schedule(*this, schedules::cpu::unpack_numbers, stages);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::UnpackCodes, unpack_codes)
HALIDE_REGISTER_GENERATOR(halmoe::generators::UnpackNumbers, unpack_numbers)
