// Floats to q5_0 and the k formats, on a dense run of whole steps of the search.

#include "generators/format_params.h"
#include "schedules/cpu/searched_blocks.h"

namespace halmoe::generators {
namespace {

class QuantizeBySearch : public Generator<QuantizeBySearch> {
 public:
  FormatParam format{"format"};
  Input<Buffer<float, 1>> values{"values"};
  Output<Buffer<uint8_t, 2>> out{"out"};  // (byte, block)

  void generate() {
    auto stages = algorithms::quantize_by_search(format, values);
    out = stages.out;
    require_dense_rows(values, out);
    out.dim(0).set_extent(stages.block_bytes);
    const int step = layouts::kSearchStepValues / stages.block_values;
    out.dim(1).set_extent(out.dim(1).extent() / step * step);
    schedule(*this, schedules::cpu::quantize_by_search, stages);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::QuantizeBySearch, quantize_by_search)
