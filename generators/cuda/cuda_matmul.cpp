// The matmul on a device, where one launch serves every group. Activations are float32.

#include "generators/cuda/support.h"
#include "schedules/cuda/matmul.h"

namespace halmoe::generators {
namespace {

/// Each tile names its expert, and its entry of x. A tile with a bad name for either gives zeros.
template <bool is_dot>
class Matmul : public Generator<Matmul<is_dot>> {
 public:
  DTypeParam type{"type"};
  GeneratorParam<int> wide{"wide", 1};
  GeneratorInput<Buffer<float, 3>> x{"x"};  // (depth, row, entry)
  GeneratorInput<Buffer<int32_t, 1>> entry_of_tile{"entry_of_tile"};
  GeneratorInput<int> tiles_per_entry{"tiles_per_entry"};  // If above 0, stands for that table.
  // (depth, column, expert) for dot products, or else (column, depth, expert).
  GeneratorInput<Buffer<void, 3>> weights{"weights"};
  GeneratorInput<int> column_runs{"column_runs"};  // Columns for dot products, or else vectors.
  GeneratorInput<Buffer<int32_t, 1>> expert_of_tile{"expert_of_tile"};
  GeneratorInput<Buffer<uint16_t, 3>> bias{"bias"};  // (half, column, expert)
  GeneratorInput<int> bias_type{"bias_type"};
  GeneratorOutput<Buffer<float, 3>> out{"out"};  // (column, row, tile), in whole kColumnGranules

  void configure() { weights.set_type(storage_type(type)); }

  void generate() {
    const int lanes = lanes_of(type, wide == 1);
    const Var column("column");
    const Var depth("depth");
    const Var row("row");
    const Var tile("tile");
    const auto entry = [&](const Expr& t) {
      return select(tiles_per_entry > 0, t / max(tiles_per_entry, 1), entry_of_tile(t));
    };
    const Expr last_entry = x.dim(2).extent() - 1;
    const Expr last_expert = weights.dim(2).extent() - 1;
    const auto is_valid = [&](const Expr& t) {
      return entry(t) >= 0 && entry(t) <= last_entry && expert_of_tile(t) >= 0 &&
             expert_of_tile(t) <= last_expert;
    };
    const Expr expert = clamp(expert_of_tile(tile), 0, last_expert);
    // Padding columns repeat the last one, or the last vector of them.
    const int run = is_dot ? 1 : lanes;
    const Expr real = min(column / run, column_runs - 1) * run + column % run;

    Func rows("rows");
    Func widened("widened");
    Func start("start");
    rows(depth, row, tile) = x(depth, row, clamp(entry(tile), 0, last_entry));
    widened(column, depth, tile) = algorithms::widen(
        type, is_dot ? weights(depth, real, expert) : weights(real, depth, expert));
    start(column, row, tile) =
        select(is_valid(tile), any_floats(bias, bias_type)(real, expert), 0.0f);
    const int step = is_dot ? lanes : 1;
    auto stages = algorithms::matmul(
        rows, widened, start, x.dim(0).extent() / step * step,
        [&](const Expr&, const Expr&, const Expr& of_tile) { return is_valid(of_tile); });
    out = stages.out;
    require_dense_rows(x, entry_of_tile, expert_of_tile, out);
    require_rows_for(lanes, weights);
    allow_any_strides(bias);
    (is_dot ? schedules::cuda::matmul_dot : schedules::cuda::matmul_axpy)(stages, lanes);
    schedules::cuda::finish(this->get_pipeline());
  }
};

using MatmulDot = Matmul<true>;
using MatmulAxpy = Matmul<false>;

/// The gradient of the weights: a tile is a group, and the depth is that group's rows.
class MatmulWgrad : public Generator<MatmulWgrad> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<float, 2>> x{"x"}, grad{"grad"};  // (column, row)
  Input<Buffer<int32_t, 1>> ends{"ends"};
  Output<Buffer<void, 3>> out{"out"};  // (column of grad, column of x, group)

  void configure() { out.set_type(storage_type(type)); }

  void generate() {
    const Var i("i");
    const Var j("j");
    const Var group("group");
    Func left("left");
    Func right("right");
    Func zero("zero");
    left(i, j, group) = x(min(j, x.dim(0).extent() - 1), i);
    right(i, j, group) = grad(i, j);
    zero(i, j, group) = 0.0f;
    const auto is_in_group = [&](const Expr& row, const Expr& /*of_result*/, const Expr& g) {
      return row >= select(g == 0, 0, ends(max(g - 1, 0))) && row < ends(g);
    };
    auto stages = algorithms::matmul(left, right, zero, x.dim(1).extent(), is_in_group);
    const std::vector<Var> at = stages.out.args();
    Func stored("stored");
    stored(at) = algorithms::narrow(type, stages.out(at));
    out = stages.out = stored;
    require_dense_rows(x, grad);
    allow_any_strides(ends, out);
    schedules::cuda::matmul_wgrad(stages);
    schedules::cuda::finish(get_pipeline());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulDot, matmul_dot)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulAxpy, matmul_axpy)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulWgrad, matmul_wgrad)
