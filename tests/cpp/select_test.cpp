// Which path the selector takes. It only looks at features, so any machine tests all of them.

#include "runtime/src/cpu/matmul/select.h"

#include <gtest/gtest.h>

#include "runtime/src/cpu/matmul/units/amx/amx.h"
#include "runtime/src/cpu/matmul/units/bf16_dot/bf16_dot.h"
#include "runtime/src/cpu/matmul/units/fma/fma.h"
#include "runtime/src/cpu/matmul/units/int8_dot/int8_dot.h"

namespace halmoe::internal::cpu {
namespace {

constexpr Features kAvx2 = Features::avx2;
constexpr Features kZen4 = kAvx2 | Features::avx512 | Features::avx512_vnni | Features::avx512_bf16;
constexpr Features kXeon = kAvx2 | Features::avx512 | Features::avx512_vnni | Features::amx;
constexpr WeightType kQ4{kNarrowBlocks, 2, Encoding::q4_0, 32};
constexpr WeightType kFp8{kFloatBlocks, 2, Encoding::fp8, 32};

Demand demand(Precision precision, int64_t rows, bool batch_invariant) {
  return {rounding_for(precision, DType::f32), rows, batch_invariant};
}

const MatmulPath* path_of(Features features, const WeightType& weights, Precision precision,
                          int64_t rows = 512, bool batch_invariant = false) {
  return choose(features, weights, demand(precision, rows, batch_invariant)).path;
}

/// For one task of a large call, on packed weights.
const MatmulPath* path_of_task(int64_t rows, bool batch_invariant, bool has_experts = false) {
  Demand large = demand(Precision::int8, 512, batch_invariant);
  large.has_experts = has_experts;
  const Choice choice = choose(kXeon, kQ4, large);
  const WeightView panels = BlockPanels(kXeon, nullptr, kQ4, 0, 0);
  return choose_for_task(kXeon, {choice}, std::array{&panels}, rows)[0];
}

TEST(Select, TakesTheFastestUnitThatThePrecisionAllows) {
  using enum Precision;
  const WeightType halves = WeightType::in_place(DType::bf16);
  EXPECT_EQ(path_of(kXeon, halves, bfloat16), &amx::kOnUnpackedPairs);
  EXPECT_EQ(path_of(kZen4, halves, bfloat16), &bf16_dot::kOnPairPanels);
  EXPECT_EQ(path_of(kAvx2, halves, bfloat16), &fma::kOnPanels);
  EXPECT_EQ(path_of(kXeon, halves, float32), &fma::kOnPanels);
  EXPECT_EQ(path_of(kXeon, WeightType::in_place(DType::f16), bfloat16), &fma::kOnPanels);
  EXPECT_EQ(path_of(kXeon, kQ4, int8), &amx::kOnBlockPanels);
  EXPECT_EQ(path_of(kXeon, kQ4, float32), &fma::kOnBlockPanels);
  EXPECT_EQ(path_of(kAvx2, kQ4, int8), &int8_dot::kOnBlockPanels);
  EXPECT_EQ(path_of(kZen4, kQ4, bfloat16), &fma::kOnBlockPanels);
  EXPECT_EQ(path_of(kAvx2, kFp8, int8), &fma::kOnBlockPanels);
}

TEST(Select, LeavesFewRowsToVectorsBesideAmx) {
  EXPECT_EQ(path_of(kXeon, kQ4, Precision::int8, 16), &int8_dot::kOnBlockPanels);
  EXPECT_EQ(path_of(kXeon, kQ4, Precision::int8, 17), &amx::kOnBlockPanels);
  EXPECT_EQ(path_of(kXeon, kFp8, Precision::int8, 1), &fma::kOnBlockPanels);
  EXPECT_EQ(path_of_task(16, false), &int8_dot::kOnBlockPanels);
  EXPECT_EQ(path_of_task(17, false), &amx::kOnBlockPanels);
  EXPECT_EQ(path_of_task(24, false, true), &int8_dot::kOnBlockPanels);
  EXPECT_EQ(path_of_task(25, false, true), &amx::kOnBlockPanels);
}

TEST(Select, IgnoresTheRowsOfBatchInvariantWeights) {
  EXPECT_EQ(path_of(kXeon, kQ4, Precision::int8, 1, true), &amx::kOnBlockPanels);
  EXPECT_EQ(path_of_task(1, true), &amx::kOnBlockPanels);
}

}  // namespace
}  // namespace halmoe::internal::cpu
