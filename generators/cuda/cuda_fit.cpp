// Fits float32 rows into float16.

#include "generators/cuda/support.h"
#include "schedules/cuda/fit.h"

namespace halmoe::generators {
namespace {

/// Gives each row its factor. With `is_of_factors` the one row holds factors, and gives the
/// largest.
template <bool is_of_factors>
class FindFactors : public Generator<FindFactors<is_of_factors>> {
 public:
  GeneratorInput<Buffer<float, 2>> rows{"rows"};
  GeneratorOutput<Buffer<float, 1>> out{"out"};

  void generate() {
    algorithms::Largest stages(rows, rows.dim(0).extent(), is_of_factors ? 1024 : 64);
    const Expr bits = stages.bits(stages.row);
    stages.out(stages.row) =
        is_of_factors ? reinterpret<float>(bits) : algorithms::factor_for(bits);
    out = stages.out;
    require_dense_rows(rows, out);
    schedules::cuda::largest(stages);
    schedules::cuda::finish(this->get_pipeline());
  }
};

class FitRows : public Generator<FitRows> {
 public:
  Input<Buffer<float, 2>> rows{"rows"};
  Input<Buffer<float, 1>> factors{"factors"};
  Output<Buffer<uint16_t, 2>> out{"out"};

  void generate() {
    const Var column("column");
    const Var row("row");
    Func fitted("fitted");
    fitted(column, row) = algorithms::fitted(rows(column, row), factors(row));
    out = fitted;
    require_dense_rows(rows, out);
    allow_any_strides(factors);
    schedules::cuda::fit_rows(fitted, lanes_of(DType::f32, true));
    schedules::cuda::finish(get_pipeline());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::FindFactors<false>, row_factors)
HALIDE_REGISTER_GENERATOR(halmoe::generators::FindFactors<true>, largest_factor)
HALIDE_REGISTER_GENERATOR(halmoe::generators::FitRows, fit_rows)
