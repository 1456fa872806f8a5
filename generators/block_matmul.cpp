// One piece of the grouped matmul on quantised weights, and the kernels that stage its rows.

#include "schedules/cpu/block_matmul.h"
#include "generators/block_inputs.h"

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

class RoundRows : public Generator<RoundRows> {
 public:
  GeneratorParam<int> group{"group", layouts::kStepValues};
  GeneratorParam<int> limits_pairs{"limits_pairs", 0};
  Input<Buffer<float, 2>> x{"x"};  // (depth, row)
  Input<float> total_factor{"total_factor"};
  Output<Buffer<uint32_t, 3>> out{"out"};  // (word, row, step)

  void generate() {
    auto stages = algorithms::round_rows(x, group, limits_pairs != 0, total_factor);
    out = stages.out;
    require_dense_rows(x, out);
    out.dim(0).set_extent(layouts::rounded_step_words(group));
    schedules::cpu::share_loads(get_pipeline());
    schedule(*this, schedules::cpu::round_rows, stages);
  }
};

layouts::ByteProducts byte_products_of(const Target& target) {
  // Its rows are rounded as for AVX2, whose kernels read the weights that are not packed.
  if (target.has_feature(Target::AVXVNNI)) return layouts::ByteProducts::unsigned_by_signed;
  using layouts::Features;
  const auto bit = [](bool is_set, Features feature) {
    return is_set ? feature : Features::baseline;
  };
  return layouts::byte_products_of(
      bit(target.arch == Target::ARM, Features::neon) |
      bit(target.has_feature(Target::AVX2), Features::avx2) |
      bit(target.has_feature(Target::AVX512_Zen4), Features::avx512_vnni));
}

/// `Row` is float for the output of `slice_rows`, or uint32_t for that of `round_rows`.
template <class Row, class WeightInputs>
class MatmulBlocks : public Generator<MatmulBlocks<Row, WeightInputs>> {
 public:
  EncodingParam encoding{"encoding"};
  GeneratorInput<Buffer<Row, 3>> x{"x"};
  GeneratorInput<Buffer<float, 2>> start{"start"};  // As out, and may be out itself.
  GeneratorOutput<Buffer<float, 2>> out{"out"};     // (column, row), with up to kBlockTileRows rows

  void configure() { inputs_.add(*this, encoding); }

  void generate() {
    const algorithms::BlockWeights weights = inputs_.weights(this->get_target());
    if constexpr (std::is_same_v<Row, float>) {
      const Expr steps = x.dim(2).extent() / (layouts::kStepValues / layouts::kSliceValues);
      finish(algorithms::float_block_matmul(weights, x, start, steps), layouts::kSliceValues,
             schedules::cpu::matmul_blocks);
    } else {
      finish(algorithms::int8_block_matmul(weights, byte_products_of(this->get_target()), x, start,
                                           x.dim(2).extent()),
             layouts::rounded_step_words(weights.format->scales.group_values),
             schedules::cpu::matmul_blocks_int8);
    }
  }

 private:
  void finish(auto&& stages, int row_words, const auto& written) {
    out = stages.out;
    require_dense_rows(x, start, out);
    x.dim(1).set_stride(row_words);
    schedule(*this, written, stages, schedules::cpu::BlockPasses(*this, inputs_.buffers()));
  }

  WeightInputs inputs_;
};

using MatmulPanels = MatmulBlocks<float, PanelInputs>;
using MatmulPanelsInt8 = MatmulBlocks<uint32_t, PanelInputs>;
using MatmulStored = MatmulBlocks<float, StoredInputs>;
using MatmulStoredInt8 = MatmulBlocks<uint32_t, StoredInputs>;

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::SliceRows, slice_rows)
HALIDE_REGISTER_GENERATOR(halmoe::generators::RoundRows, round_rows)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulPanels, matmul_blocks)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulPanelsInt8, matmul_blocks_int8)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulStored, matmul_stored)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulStoredInt8, matmul_stored_int8)
