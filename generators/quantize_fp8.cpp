// One dense block of floats to FP8.

#include "schedules/cpu/quantize_fp8.h"
#include "generators/support.h"

namespace halmoe::generators {
namespace {

class QuantizeFp8 : public Generator<QuantizeFp8> {
 public:
  Input<Buffer<float, 1>> values{"values"};
  Output<Buffer<uint8_t, 1>> codes{"codes"};
  Output<Buffer<float, 1>> scale{"scale"};  // One element.

  void generate() {
    auto stages = algorithms::quantize_fp8(values, values.dim(0).extent());
    codes = stages.codes;
    scale = stages.scale;
    require_dense_rows(values, codes, scale);
    schedule(*this, schedules::cpu::quantize_fp8, stages);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::QuantizeFp8, quantize_fp8)
