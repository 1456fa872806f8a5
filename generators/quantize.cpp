// Floats to blocks, on a dense run of whole blocks.

#include "schedules/cpu/quantize.h"
#include "generators/format_params.h"

namespace halmoe::generators {
namespace {

class LargestMagnitude : public Generator<LargestMagnitude> {
 public:
  Input<Buffer<float, 1>> values{"values"};
  Output<Buffer<int32_t, 1>> out{"out"};  // One element.

  void generate() {
    auto stages = algorithms::largest_magnitude(values, values.dim(0).extent());
    out = stages.out;
    require_dense_rows(values, out);
    schedule(*this, schedules::cpu::largest_magnitude, stages);
  }
};

class Quantize : public Generator<Quantize> {
 public:
  FormatParam format{"format"};
  Input<Buffer<float, 2>> values{"values"};  // (position, block)
  Output<Buffer<uint8_t, 2>> out{"out"};     // (byte, block)

  void generate() {
    auto stages = algorithms::quantize(format, values);
    out = stages.out;
    require_dense_rows(values, out);
    out.dim(0).set_extent(layouts::format_of(format).block_bytes);
    schedule(*this, schedules::cpu::quantize, stages, schedules::cpu::registers_of(get_target()));
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::LargestMagnitude, largest_magnitude)
HALIDE_REGISTER_GENERATOR(halmoe::generators::Quantize, quantize)
