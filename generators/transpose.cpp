// out(column, row) = source(row, column), as float32.

#include "schedules/cpu/transpose.h"
#include "generators/support.h"

namespace halmoe::generators {
namespace {

class Transpose : public Generator<Transpose> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<void, 2>> source{"source"};
  Output<Buffer<float, 2>> out{"out"};

  void configure() { source.set_type(storage_type(type)); }

  void generate() {
    auto stages = algorithms::transpose(type, source);
    out = stages.out;
    require_dense_rows(source, out);
    schedule(*this, schedules::cpu::transpose, stages);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Transpose, transpose)
