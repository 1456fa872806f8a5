// Quantised weights to float32, on a piece of one row.

#include "schedules/cpu/dequantize.h"
#include "generators/format_params.h"

namespace halmoe::generators {
namespace {

class Dequantize : public Generator<Dequantize> {
 public:
  EncodingParam encoding{"encoding"};
  Input<Buffer<uint8_t, 1>> bytes{"bytes"};
  Output<Buffer<float, 5>> out{"out"};  // (byte, quad, group, step, block)

  void generate() {
    const int group = layouts::format_of(encoding).scales.group_values;
    auto stages = algorithms::dequantize(encoding, bytes);
    out = stages.out;
    require_dense_rows(bytes, out);
    out.dim(0).set_extent(4).dim(1).set_stride(4).set_extent(group / 4);
    out.dim(2).set_extent(layouts::kStepValues / group);
    out.dim(3).set_extent(algorithms::steps_of_block(encoding));
    schedule(*this, schedules::cpu::dequantize, stages);
  }
};

class DequantizeApart : public Generator<DequantizeApart> {
 public:
  FormatParam format{"format"};
  DTypeParam scale_type{"scale_type"};
  Input<Buffer<uint8_t, 1>> codes{"codes"};
  Input<Buffer<void, 1>> scales{"scales"};
  Input<Buffer<uint8_t, 1>> zeros{"zeros"};
  Input<float> global_scale{"global_scale"};
  Input<int32_t> first{"first"}, length{"length"};
  Output<Buffer<float, 2>> out{"out"};  // (position, group)

  void configure() { scales.set_type(storage_type(scale_type)); }

  void generate() {
    auto stages = algorithms::dequantize_apart(format, scale_type, codes, scales, zeros,
                                               global_scale, first, length);
    out = stages.out;
    require_dense_rows(codes, out);
    allow_any_strides(scales, zeros);
    schedule(*this, schedules::cpu::dequantize_apart, stages);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Dequantize, dequantize)
HALIDE_REGISTER_GENERATOR(halmoe::generators::DequantizeApart, dequantize_apart)
