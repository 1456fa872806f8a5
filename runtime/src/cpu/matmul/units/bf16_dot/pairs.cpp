#include "kernels/matmul_bf16_dot.h"
#include "runtime/src/cpu/matmul/units/bf16_dot/bf16_dot.h"
#include "runtime/src/cpu/matmul/units/pair_products.h"

namespace halmoe::internal::cpu::bf16_dot {
namespace {

void multiply(const Executor& serial, const Piece& piece, const WeightView& weights) {
  multiply_pairs_in_vectors(serial, kernels::matmul_bf16_dot(serial.features()), piece, weights,
                            &PairPanels::halves);
}

}  // namespace

constexpr MatmulPath kOnPairPanels{.name = "bfloat16 dot products",
                                   .needs = Features::avx512_bf16,
                                   .serves = kBf16InPlace | kPairPanels,
                                   .rounding = {.to_bfloat16 = true},
                                   .blocking = {.depth_granule = PairPanels::kDepthGranule},
                                   .stage = pad_rows,
                                   .packing = &kIntoPairPanels,
                                   .multiply = multiply};

}  // namespace halmoe::internal::cpu::bf16_dot
