// int8 rows times quantised weights, and the kernel that rounds those rows.

#include "generators/units/block_products.h"
#include "schedules/cpu/units/int8_dot/blocks.h"

namespace halmoe::generators {
namespace {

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

template <class WeightInputs>
class Int8Products : public BlockProducts<Int8Products<WeightInputs>, uint32_t, WeightInputs> {
 public:
  void generate() {
    const algorithms::BlockWeights weights = this->weights();
    this->finish(algorithms::int8_block_matmul(weights, byte_products_of(this->get_target()),
                                               this->x, this->start, this->x.dim(2).extent()),
                 layouts::rounded_step_words(weights.format->scales.group_values),
                 schedules::cpu::matmul_blocks_int8);
  }
};

using MatmulPanelsInt8 = Int8Products<PanelInputs>;
using MatmulStoredInt8 = Int8Products<StoredInputs>;

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::RoundRows, round_rows)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulPanelsInt8, matmul_blocks_int8)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulStoredInt8, matmul_stored_int8)
