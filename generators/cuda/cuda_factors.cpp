// Between an adapter's factor in float32, under any strides, and the bfloat16 vectors that tensor
// cores read. A thread moves one vector, which is (word) on one side and (half, word) on the other.
// Three more axes follow, and the wrapper puts first the one along which the floats are adjacent.

#include "generators/algorithms/gpu/pair_arithmetic.h"
#include "generators/cuda/support.h"
#include "schedules/cuda/factors.h"

namespace halmoe::generators {
namespace {

class RoundFactor : public Generator<RoundFactor> {
 public:
  Input<Buffer<float, 5>> floats{"floats"};
  Output<Buffer<uint32_t, 4>> out{"out"};

  void generate() {
    const algorithms::PairArithmetic pairs(DType::bf16, false);
    Func words("words");
    words(_) = pairs.round(floats(0, _), floats(1, _));
    out = words;
    allow_any_strides(floats);
    require_dense_rows(out);
    schedules::cuda::round_factor(words);
    schedules::cuda::finish(get_pipeline());
  }
};

class WidenFactor : public Generator<WidenFactor> {
 public:
  Input<Buffer<uint32_t, 4>> words{"words"};
  Output<Buffer<float, 5>> out{"out"};

  void generate() {
    const Var half("half");
    Func floats("floats");
    floats(half, _) = algorithms::widen(DType::bf16, algorithms::half_of(words(_), half));
    out = floats;
    require_dense_rows(words);
    allow_any_strides(out);
    schedules::cuda::widen_factor(floats);
    schedules::cuda::finish(get_pipeline());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::RoundFactor, round_factor)
HALIDE_REGISTER_GENERATOR(halmoe::generators::WidenFactor, widen_factor)
