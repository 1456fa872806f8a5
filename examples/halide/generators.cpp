// Two ways to put halmoe into a pipeline of your own: its algorithms, and its extern stages.

#include <Halide.h>

#include "generators/algorithms/gpu/planning.h"
#include "generators/algorithms/routing.h"
#include "schedules/cpu/routing.h"

namespace {

using namespace Halide;
namespace algorithms = halmoe::algorithms;

/// An RMS norm, fused into halmoe's gather: the normalised tokens are never stored.
class NormalizedGather : public Generator<NormalizedGather> {
 public:
  Input<Buffer<float, 2>> x{"x"};  // (column, token)
  Input<Buffer<int32_t, 1>> assignment_of_row{"assignment_of_row"};
  Input<int> top_k{"top_k", 1, 1, INT32_MAX};
  Output<Buffer<float, 2>> out{"out"};  // (column, row)

  void generate() {
    const Expr width = x.dim(0).extent();
    const Expr tokens = x.dim(1).extent();
    const Var column("column");
    const Var token("token");
    const RDom each(0, width);
    Func scale("scale");
    Func normalized("normalized");
    scale(token) = 1 / sqrt(sum(x(each, token) * x(each, token)) / width + 1e-6f);
    normalized(column, token) = x(column, token) * scale(token);

    // The algorithm trusts its map, so this turns any bad entry into padding.
    const Func map = algorithms::entries_below(assignment_of_row, tokens * top_k);
    algorithms::Gather gather =
        algorithms::gather(halmoe::DType::f32, normalized, map, /*weights=*/lambda(token, 1.0f),
                           /*is_weighted=*/cast<bool>(0), tokens, top_k);
    out = gather.out;

    scale.compute_root().parallel(token, 64, TailStrategy::GuardWithIf);
    halmoe::schedules::cpu::gather(gather);
  }
};

/// The compiled grouped matmul as an extern stage, which runs on a tile of the output at a time.
class RectifiedExperts : public Generator<RectifiedExperts> {
 public:
  Input<Buffer<float, 2>> rows{"rows"};  // (depth, row)
  Input<Buffer<float, 3>> w{"w"};        // (column, depth, expert)
  Input<Buffer<int32_t, 1>> offsets{"offsets"};
  Output<Buffer<float, 2>> out{"out"};  // (column, row)

  void generate() {
    const Var depth("depth");
    const Var column("column");
    const Var row("row");
    Func halved("halved");
    Func product("product");
    halved(depth, row) = rows(depth, row) / 2;
    product.define_extern("halmoe_grouped_mm_f32_extern",
                          {halved, ImageParam(w), ImageParam(offsets), /*depth=*/w.dim(1).extent(),
                           /*experts=*/w.dim(2).extent()},
                          Float(32), {column, row}, NameMangling::C);
    out(column, row) = max(product(column, row), 0);

    const Var strip("strip");
    const Var band("band");
    out.tile(column, row, strip, band, column, row, 64, 32, TailStrategy::GuardWithIf)
        .vectorize(column, natural_vector_size<float>());
    product.compute_at(out, strip);
    halved.compute_at(out, band);
  }
};

}  // namespace

HALIDE_REGISTER_GENERATOR(NormalizedGather, normalized_gather)
HALIDE_REGISTER_GENERATOR(RectifiedExperts, rectified_experts)
