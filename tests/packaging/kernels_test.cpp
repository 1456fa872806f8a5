// halmoe::kernels against the float64 references, on each instruction set that Halide can pick.

#include <halmoe/kernels/halmoe_gather_bf16.h>
#include <halmoe/kernels/halmoe_gather_f16.h>
#include <halmoe/kernels/halmoe_gather_f32.h>
#include <halmoe/kernels/halmoe_gather_mm_bf16.h>
#include <halmoe/kernels/halmoe_gather_mm_f16.h>
#include <halmoe/kernels/halmoe_gather_mm_f32.h>
#include <halmoe/kernels/halmoe_grouped_mm_bf16.h>
#include <halmoe/kernels/halmoe_grouped_mm_f16.h>
#include <halmoe/kernels/halmoe_grouped_mm_f32.h>
#include <halmoe/kernels/halmoe_grouped_mm_wgrad_bf16.h>
#include <halmoe/kernels/halmoe_grouped_mm_wgrad_f16.h>
#include <halmoe/kernels/halmoe_grouped_mm_wgrad_f32.h>
#include <halmoe/kernels/halmoe_scatter_bf16.h>
#include <halmoe/kernels/halmoe_scatter_f16.h>
#include <halmoe/kernels/halmoe_scatter_f32.h>
#include <halmoe/kernels/halmoe_scatter_wgrad_bf16.h>
#include <halmoe/kernels/halmoe_scatter_wgrad_f16.h>
#include <halmoe/kernels/halmoe_scatter_wgrad_f32.h>

#include "tests/cpp/support.h"
#include "tests/packaging/halide_view.h"
#include "tests/reference/layer.h"
#include "tests/reference/matmul.h"
#include "tests/reference/routing.h"

namespace halmoe::test {
namespace {

using View = HalideView;

// In the order of kFloats.
constexpr std::array kGather{halmoe_gather_f32, halmoe_gather_f16, halmoe_gather_bf16};
constexpr std::array kScatter{halmoe_scatter_f32, halmoe_scatter_f16, halmoe_scatter_bf16};
constexpr std::array kWgrad{halmoe_scatter_wgrad_f32, halmoe_scatter_wgrad_f16,
                            halmoe_scatter_wgrad_bf16};
constexpr std::array kMatmul{halmoe_grouped_mm_f32, halmoe_grouped_mm_f16, halmoe_grouped_mm_bf16};
constexpr std::array kGatherMm{halmoe_gather_mm_f32, halmoe_gather_mm_f16, halmoe_gather_mm_bf16};
constexpr std::array kMatmulWgrad{halmoe_grouped_mm_wgrad_f32, halmoe_grouped_mm_wgrad_f16,
                                  halmoe_grouped_mm_wgrad_bf16};

Isa highest_isa;
std::string last_error;

class Kernels : public OnEachIsa {
 protected:
  // Halide picks once for each process, and CTest gives each test its own.
  void SetUp() override {
    OnEachIsa::SetUp();
    highest_isa = GetParam();
    halide_set_custom_can_use_target_features([](int, const std::uint64_t* features) {
      const auto needs = [&](int feature) { return (features[feature / 64] >> feature % 64) & 1; };
      if (needs(halide_target_feature_avx512) != 0)
        return int{highest_isa >= Isa::avx512 && highest_isa != Isa::avx_vnni};
      return int{needs(halide_target_feature_avx2) == 0 || highest_isa >= Isa::avx2};
    });
    halide_set_error_handler([](void*, const char* message) { last_error = message; });
  }

  Array padded(DType dtype, const Dims& shape) {
    return in_layout(Array::random(random, dtype, shape), Layout::padded);
  }

  /// The product, and the weights' gradient. One NaN must stay within its row and its group.
  void check_groups(std::size_t type, int rows, const Values& ends, int depth, int columns) {
    const DType dtype = kFloats[type];
    const Array x = padded(dtype, {rows, depth});
    x.set(2 * int64_t{depth}, kNaN);
    const Array w = padded(dtype, {std::ssize(ends), depth, columns});
    const Array offsets(i32, {std::ssize(ends)}, ends);
    const Array out(dtype, {rows, columns});
    ASSERT_EQ(kMatmul[type](View(x), View(w), View(offsets), View(out)), 0) << last_error;
    EXPECT_TRUE(is_close(out, reference::grouped_mm(x, w, offsets)));

    const Array grad = padded(dtype, out.shape());
    const Array w_grad(dtype, w.shape());
    ASSERT_EQ(kMatmulWgrad[type](View(x), View(grad), View(offsets), View(w_grad)), 0)
        << last_error;
    EXPECT_TRUE(is_close(w_grad, reference::grouped_mm_wgrad(x, grad, offsets)));
  }
};

INSTANTIATE_TEST_SUITE_P(, Kernels, testing::ValuesIn(isas_of_architecture()),
                         [](const auto& info) { return std::string(name_of(info.param)); });

testing::AssertionResult refused(int code, const Array& out, std::string_view text) {
  if (code != 0 && is_untouched(out) && last_error.find(text) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "code " << code << ", message " << last_error;
}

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
        const Array rhs = padded(kFloats[type], {5, depth, columns});
        const Array right(i32, {7}, chosen);
        const Array out = in_layout(Array(kFloats[type], {7, rows, columns}), Layout::padded);
        ASSERT_EQ(kGatherMm[type](View(lhs), View(rhs), View(left), View(right), View(out)), 0)
            << last_error;
        EXPECT_TRUE(is_close(
            out, reference::gather_mm(lhs, rhs, {.lhs_indices = left, .rhs_indices = right})));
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
