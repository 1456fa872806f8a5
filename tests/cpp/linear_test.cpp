// What the table of promises does not show of `linear` and PackedWeights.

#include "tests/reference/linear.h"
#include "tests/cpp/layer_case.h"

namespace halmoe::test {
namespace {

HALMOE_SUITE_ON_EACH_ISA(Packed);

TEST_P(Packed, AnExpertsHasTheSameBitsWhoeverPackedItsWeights) {
  for (const DType dtype : kFloats) {
    // The up half starts within a vector, within a granule, and at one.
    for (const int64_t hidden : {7, 96, 128}) {
      const LayerCase c(random, {70, 80, hidden, 3, 2, dtype, dtype});
      const Experts shared(context, PackedWeights(context, c.gate_up),
                           PackedWeights(context, c.down));
      const Array out(dtype, c.x.shape());
      shared(context, c.x, c.ids, c.weights, out);
      EXPECT_TRUE(has_same_bits(out, c.packed(context))) << name_of(dtype) << ' ' << hidden;
    }
  }
}

TEST_P(Packed, OneMatrixIsPackedInBandsAndWidenedInTiles) {
  for (const DType dtype : kFloats) {
    const Array w = Array::random(random, dtype, {1111, 1027});
    const Array x = Array::random(random, f32, {3, 1027});
    const Array grad = Array::random(random, f32, {3, 1111});
    const PackedWeights packed(context, w);
    const Array out(f32, grad.shape());
    linear(context, x, packed, out);
    EXPECT_TRUE(is_close(out, reference::linear(x, w, {}), 1e-5));
    const Array of_x(f32, x.shape());
    linear_backward(context, x, packed, grad, {.x = of_x});
    EXPECT_TRUE(is_close(of_x, reference::linear_backward(x, w, grad, {}).x, 1e-5));
  }
}

TEST(PackedWeights, AreSharedAndLiveAsLongAsAnyUser) {
  std::size_t held = 0;
  Context context({.allocator = {[&](std::size_t bytes, std::size_t) {
                                   held += bytes;
                                   return std::aligned_alloc(64, (bytes + 63) / 64 * 64);
                                 },
                                 [&](void* memory, std::size_t bytes) {
                                   held -= bytes;
                                   std::free(memory);
                                 }}});
  std::optional<PackedWeights> w(std::in_place, context, Array::filled(f32, {2, 64, 64}, 1));
  const std::size_t bytes = w->nbytes();
  std::optional<Experts> experts(std::in_place, context, *w, PackedWeights(context, *w),
                                 ExpertsOptions{.up = *w});
  w.reset();
  EXPECT_EQ(held, bytes);
  EXPECT_EQ(experts->nbytes(), bytes);
  experts.reset();
  EXPECT_EQ(held, 0);
}

TEST(PackedWeights, AreRefusedUnderAnotherInstructionSet) {
  const std::vector<Isa> isas = available_isas();
  if (isas.front() != Isa::baseline || isas.size() < 2) GTEST_SKIP() << "all share their registers";
  Context low({.max_isa = isas.front()});
  Context high({.max_isa = isas.back()});
  const Array ones = Array::filled(f32, {2, 2}, 1);
  const Array ids = Array::filled(i32, {2, 2}, 0);
  const Array out(f32, {2, 2});
  const PackedWeights matrix(low, ones);
  const PackedWeights stack(low, Array::filled(f32, {1, 2, 2}, 1));
  for (const auto& call : std::vector<std::function<void()>>{
           [&] { linear(high, ones, matrix, out); },
           [&] { linear_backward(high, ones, matrix, ones, {.x = out}); },
           [&] { PackedWeights(high, matrix); },
           [&] { Experts(high, stack, stack, {.up = stack}); },
           [&] { moe(high, ones, ids, ones, stack, stack, out, {.up = stack}); }}) {
    EXPECT_TRUE(fails(ErrorKind::value, "were packed for", call));
  }
  EXPECT_TRUE(is_untouched(out));
}

TEST(PackedWeights, HaveNoGradientOfTheirOwn) {
  Context context;
  Random random(0);
  const LayerCase c(random, {2, 4, 2, 1, 1});
  const PackedWeights down(context, c.down);
  const Array kept = Array::filled(f32, {2, 4}, 1);
  const Array of_down(f32, c.down.shape());
  EXPECT_TRUE(fails(ErrorKind::type, "down is packed, but no gradient", [&] {
    moe_backward(context, c.x, c.ids, c.weights, c.gate_up, down, kept, c.x, {.down = of_down});
  }));
  EXPECT_TRUE(fails(ErrorKind::value, "an Experts is frozen", [&] {
    moe_backward(context, c.x, c.ids, c.weights, c.pack(context), kept, c.x, {.down = of_down});
  }));
  EXPECT_TRUE(fails(ErrorKind::type, "w is packed, but no gradient", [&] {
    linear_backward(context, Array::filled(f32, {2, 2}, 1), down, Array::filled(f32, {2, 1, 4}, 1),
                    {.w = of_down}, {.expert_ids = c.ids});
  }));
  EXPECT_TRUE(is_untouched(of_down));
}

}  // namespace
}  // namespace halmoe::test
