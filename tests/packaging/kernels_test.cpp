// The linkable routing kernels and matmuls against the float64 references.

#include "tests/packaging/linkable.h"
#include "tests/reference/layer.h"
#include "tests/reference/matmul.h"
#include "tests/reference/routing.h"

namespace halmoe::test {
namespace {

class GroupKernels : public LinkableKernels {
 protected:
  /// The product, and the weights' gradient. One NaN must stay within its row and its group.
  void check_groups(std::size_t type, int rows, const Values& ends, int depth, int columns) {
    const DType dtype = kFloats[type];
    const Array x = padded(dtype, {rows, depth});
    x.set(2 * int64_t{depth}, kNaN);
    const Dims shape{std::ssize(ends), depth, columns};
    const Array offsets(i32, {std::ssize(ends)}, ends);
    for (const Array& w : in_both_orders(dtype, shape)) {
      const Array product(dtype, {rows, columns});
      ASSERT_EQ(kMatmul[type](View(x), View(w), View(offsets), View(product)), 0) << last_error;
      EXPECT_TRUE(is_close(product, reference::grouped_mm(x, w, offsets)));
    }

    const Array grad = padded(dtype, {rows, columns});
    const Array w_grad(dtype, shape);
    ASSERT_EQ(kMatmulWgrad[type](View(x), View(grad), View(offsets), View(w_grad)), 0)
        << last_error;
    EXPECT_TRUE(is_close(w_grad, reference::grouped_mm_wgrad(x, grad, offsets)));
  }
};

HALMOE_SUITE_ON_EACH_ISA_OF(Kernels, GroupKernels);

TEST_P(Kernels, RouteRowsWithPaddingAndDrops) {
  constexpr int kTokens = 37;
  constexpr int kTopK = 3;
  const Plan sorted = plan(context, reference::random_expert_ids(random, kTokens, kTopK, 5, 1), 5,
                           {.capacity = 24});
  const Array indices(i32, {sorted.num_rows()}, reference::values_of(sorted.indices()));
  const Array rows = Array::filled(i32, {kTokens * kTopK}, -1);
  for (int64_t row = 0; row < indices.size(); ++row) {
    const auto assignment = static_cast<int64_t>(indices[row]);
    if (assignment >= 0) rows.set(assignment, static_cast<double>(row));
  }
  const Array weights = Array::random(random, f32, rows.shape());

  for (std::size_t type = 0; type < kFloats.size(); ++type) {
    for (const int64_t width : {1, 17, 200, 4099}) {
      const DType dtype = kFloats[type];
      const Array x = padded(dtype, {kTokens, width});
      const Array routed = padded(dtype, {indices.size(), width});
      const Array gathered(dtype, routed.shape());
      const Array scattered(dtype, x.shape());
      const Array gradient(f32, rows.shape());
      ASSERT_EQ(kGather[type](View(x), View(indices), View(weights), kTopK, View(gathered)), 0);
      ASSERT_EQ(kScatter[type](View(routed), View(rows), View(weights), kTopK, View(scattered)), 0);
      ASSERT_EQ(kWgrad[type](View(routed), View(x), View(rows), kTopK, View(gradient)), 0);
      EXPECT_TRUE(is_close(gathered, reference::gather(x, indices, kTopK, weights)));
      EXPECT_TRUE(
          is_close(scattered, reference::scatter(routed, indices, kTokens, kTopK, weights)));
      EXPECT_TRUE(is_close(gradient, reference::scatter_wgrad(routed, x, indices, kTopK)));
    }
  }
}

TEST_P(Kernels, MultiplyGroups) {
  for (std::size_t type = 0; type < kFloats.size(); ++type) {
    for (const Values& ends : {Values{0, 1, 1, 14, 50}, {7, 7, 43}, {0, 0}, {50}, Values(60, 3)}) {
      for (const auto& [depth, columns] : {std::pair{1, 1}, {65, 3}, {20, 32}, {33, 71}}) {
        check_groups(type, 50, ends, depth, columns);
      }
    }
  }
}

TEST_P(Kernels, MultiplyGroupsAcrossTasksAndDepthBlocks) {
  for (std::size_t type = 0; type < kFloats.size(); ++type) {
    check_groups(type, 700, {1, 420, 420, 690}, 5, 70);
    check_groups(type, 20, {13, 20}, 530, 130);
    check_groups(type, 14, {1, 4, 13}, 2109, 9);
    check_groups(type, 3, {0, 3, 3}, 4501, 5);
    check_groups(type, 9, {2, 9}, 3, 2200);
    check_groups(type, 7, {1, 1, 3, 3, 7}, 41, 2200);
  }
}

TEST_P(Kernels, MultiplyGatheredMatrices) {
  const Array left(i32, {7}, {2, 0, 0, 1, 2, 2, 1});
  for (std::size_t type = 0; type < kFloats.size(); ++type) {
    for (const Values& chosen : {Values{4, 0, 4, 2, 0, 4, 4}, Values(7, 3)}) {
      for (const auto& [rows, depth, columns] :
           {std::tuple{1, 1, 1}, {1, 70, 130}, {3, 20, 32}, {17, 65, 3}}) {
        const Array lhs = padded(kFloats[type], {3, rows, depth});
        const Array right(i32, {7}, chosen);
        for (const Array& rhs : in_both_orders(kFloats[type], {5, depth, columns})) {
          const Array out = in_layout(Array(kFloats[type], {7, rows, columns}), Layout::padded);
          ASSERT_EQ(kGatherMm[type](View(lhs), View(rhs), View(left), View(right), View(out)), 0)
              << last_error;
          EXPECT_TRUE(is_close(
              out, reference::gather_mm(lhs, rhs, {.lhs_indices = left, .rhs_indices = right})));
        }
      }
    }
  }
}

TEST_P(Kernels, RefuseBadMatmulsBeforeWriting) {
  const Array x = Array::filled(f32, {2, 3}, 1);
  const Array w = Array::filled(f32, {2, 3, 3}, 1);
  const Array out(f32, {2, 3, 3});
  const Array good(i32, {2}, {0, 1});
  for (const double entry : {-1, 3}) {
    const Array bad(i32, {2}, {0, entry});
    EXPECT_TRUE(refused(kGatherMm[0](View(w), View(w), View(bad), View(good), View(out)), out,
                        "lhs_indices at 1"));
    EXPECT_TRUE(refused(kGatherMm[0](View(w), View(w), View(good), View(bad), View(out)), out,
                        "rhs_indices at 1"));
    EXPECT_TRUE(
        refused(kMatmulWgrad[0](View(x), View(x), View(bad), View(out)), out, "offsets at 1"));
  }
  const Array spaced = in_layout(w, Layout::every_other);
  EXPECT_TRUE(refused(kGatherMm[0](View(w), View(spaced), View(good), View(good), View(out)), out,
                      "rhs must have a stride of 1"));
  const Array shallower = Array::filled(f32, {2, 2, 3}, 1);
  EXPECT_TRUE(refused(kGatherMm[0](View(w), View(shallower), View(good), View(good), View(out)),
                      out, "rhs.extent.1"));
  EXPECT_TRUE(refused(kMatmulWgrad[0](View(x), View(w.entry(0)), View(good), View(out)), out,
                      "grad.extent.1"));
}

TEST_P(Kernels, RefuseBadArgumentsBeforeWriting) {
  const Array x = Array::filled(f32, {2, 3}, 1);
  const Array weights = Array::filled(f32, {2}, 1);
  const Array out(f32, {2, 3});
  const Array gradient(f32, {2});
  const Array w = Array::filled(f32, {2, 3, 3}, 1);
  for (const double entry : {-2, 3}) {
    const Array map(i32, {2}, {0, entry});
    EXPECT_TRUE(refused(kGather[0](View(x), View(map), View(weights), 1, View(out)), out,
                        "assignment_of_row at 1"));
    EXPECT_TRUE(refused(kScatter[0](View(x), View(map), View(weights), 1, View(out)), out,
                        "row_of_assignment at 1"));
    EXPECT_TRUE(refused(kWgrad[0](View(x), View(x), View(map), 1, View(gradient)), gradient,
                        "row_of_assignment at 1"));
    EXPECT_TRUE(refused(kMatmul[0](View(x), View(w), View(map), View(out)), out, "offsets at 1"));
  }

  const Array map(i32, {2}, {0, 1});
  const auto gather_from = [&](const ConstTensor& source, int top_k) {
    return kGather[0](View(source), View(map), View(weights), top_k, View(out));
  };
  EXPECT_TRUE(refused(gather_from(x, 2), out, "weights"));
  EXPECT_TRUE(refused(gather_from(x, 0), out, "must have 0 for each"));
  EXPECT_TRUE(refused(gather_from(Array(f16, {2, 3}), 1), out, "float16"));
  EXPECT_TRUE(refused(gather_from(Array(f32, {2, 4}), 1), out, "result"));
  EXPECT_TRUE(refused(gather_from(Array(f32, {3, 2}).transposed(), 1), out, "x.stride.0"));
  EXPECT_TRUE(refused(gather_from({nullptr, f32, {2, 3}}, 1), out, "null"));
  EXPECT_TRUE(refused(gather_from(x.slice(0, 0, 0), 1), out, ""));
}

}  // namespace
}  // namespace halmoe::test
