// Multiply-adds on pair panels. Only units beside AVX-512 pack those, so this path may assume it.

#include "kernels/matmul_pairs.h"
#include "runtime/src/cpu/matmul/units/fma/fma.h"
#include "runtime/src/cpu/matmul/units/pair_products.h"

namespace halmoe::internal::cpu::fma {
namespace {

void multiply(const Executor& serial, const Piece& piece, const WeightView& weights) {
  multiply_pairs_in_vectors(serial, kernels::matmul_pairs(serial.features()), piece, weights,
                            &PairPanels::words);
}

}  // namespace

constexpr MatmulPath kOnPairPanels{.name = kName,
                                   .serves = kPairPanels,
                                   .blocking = {.depth_granule = PairPanels::kDepthGranule},
                                   .stage = pad_rows,
                                   .packing = &kIntoPairPanels,
                                   .multiply = multiply};

}  // namespace halmoe::internal::cpu::fma
