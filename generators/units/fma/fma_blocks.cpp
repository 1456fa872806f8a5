// float32 rows times quantised weights, and the kernel that stages those rows.

#include "generators/units/block_products.h"
#include "schedules/cpu/units/fma/blocks.h"

namespace halmoe::generators {
namespace {

class SliceRows : public Generator<SliceRows> {
 public:
  Input<Buffer<float, 2>> x{"x"};       // (depth, row)
  Output<Buffer<float, 3>> out{"out"};  // (position, row, slice)

  void generate() {
    auto stages = algorithms::slice_rows(x);
    out = stages.out;
    require_dense_rows(x, out);
    out.dim(0).set_extent(layouts::kSliceValues).dim(1).set_stride(layouts::kSliceValues);
    schedule(*this, schedules::cpu::slice_rows, stages);
  }
};

template <class WeightInputs>
class FloatProducts : public BlockProducts<FloatProducts<WeightInputs>, float, WeightInputs> {
 public:
  void generate() {
    const Expr steps = this->x.dim(2).extent() / (layouts::kStepValues / layouts::kSliceValues);
    this->finish(algorithms::float_block_matmul(this->weights(), this->x, this->start, steps),
                 layouts::kSliceValues, schedules::cpu::matmul_blocks);
  }
};

using MatmulPanels = FloatProducts<PanelInputs>;
using MatmulStored = FloatProducts<StoredInputs>;

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::SliceRows, slice_rows)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulPanels, matmul_blocks)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulStored, matmul_stored)
