// Kernels that move a matrix of any strides. Buffers are (column, row).

#include "generators/algorithms/copy.h"
#include "generators/support.h"
#include "schedules/cpu/copy.h"

namespace halmoe::generators {
namespace {

class Copy : public Generator<Copy> {
 public:
  GeneratorParam<int> bytes{"bytes", 4};
  Input<Buffer<void, 2>> source{"source"};
  Output<Buffer<void, 2>> out{"out"};

  void configure() {
    source.set_type(UInt(8 * bytes));
    out.set_type(UInt(8 * bytes));
  }

  void generate() {
    auto stages = algorithms::copy(source);
    out = stages.out;
    allow_any_strides(source, out);
    schedule(*this, schedules::cpu::copy, stages, get_target(), source);
  }
};

class Convert : public Generator<Convert> {
 public:
  DTypeParam from{"from"}, to{"to"};
  Input<Buffer<void, 2>> source{"source"};
  Output<Buffer<void, 2>> out{"out"};

  void configure() {
    source.set_type(storage_type(from));
    out.set_type(storage_type(to));
  }

  void generate() {
    auto stages = algorithms::convert(source, from, to);
    out = stages.out;
    allow_any_strides(source, out);
    schedule(*this, schedules::cpu::copy, stages, get_target(), source);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Copy, copy)
HALIDE_REGISTER_GENERATOR(halmoe::generators::Convert, convert)
