// What the tests of halmoe::kernels share.
#pragma once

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
#include <halmoe/kernels/halmoe_moe_bf16.h>
#include <halmoe/kernels/halmoe_moe_f16.h>
#include <halmoe/kernels/halmoe_moe_f32.h>
#include <halmoe/kernels/halmoe_plan.h>
#include <halmoe/kernels/halmoe_route_bf16.h>
#include <halmoe/kernels/halmoe_route_f16.h>
#include <halmoe/kernels/halmoe_route_f32.h>
#include <halmoe/kernels/halmoe_scatter_bf16.h>
#include <halmoe/kernels/halmoe_scatter_f16.h>
#include <halmoe/kernels/halmoe_scatter_f32.h>
#include <halmoe/kernels/halmoe_scatter_wgrad_bf16.h>
#include <halmoe/kernels/halmoe_scatter_wgrad_f16.h>
#include <halmoe/kernels/halmoe_scatter_wgrad_f32.h>

#include "tests/cpp/support.h"
#include "tests/packaging/halide_view.h"

namespace halmoe::test {

using View = HalideView;

// In the order of kFloats.
inline constexpr std::array kGather{halmoe_gather_f32, halmoe_gather_f16, halmoe_gather_bf16};
inline constexpr std::array kScatter{halmoe_scatter_f32, halmoe_scatter_f16, halmoe_scatter_bf16};
inline constexpr std::array kWgrad{halmoe_scatter_wgrad_f32, halmoe_scatter_wgrad_f16,
                                   halmoe_scatter_wgrad_bf16};
inline constexpr std::array kMatmul{halmoe_grouped_mm_f32, halmoe_grouped_mm_f16,
                                    halmoe_grouped_mm_bf16};
inline constexpr std::array kGatherMm{halmoe_gather_mm_f32, halmoe_gather_mm_f16,
                                      halmoe_gather_mm_bf16};
inline constexpr std::array kMatmulWgrad{halmoe_grouped_mm_wgrad_f32, halmoe_grouped_mm_wgrad_f16,
                                         halmoe_grouped_mm_wgrad_bf16};
inline constexpr std::array kRoute{halmoe_route_f32, halmoe_route_f16, halmoe_route_bf16};
inline constexpr std::array kMoe{halmoe_moe_f32, halmoe_moe_f16, halmoe_moe_bf16};

inline Isa highest_isa;
inline std::string last_error;

/// Runs on each instruction set that Halide can pick.
class LinkableKernels : public OnEachIsa {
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

  /// Weights whose last axis is contiguous, and others whose second is.
  std::array<Array, 2> in_both_orders(DType dtype, const Dims& shape) {
    return {padded(dtype, shape), padded(dtype, {shape[0], shape[2], shape[1]}).transposed()};
  }
};

inline testing::AssertionResult refused(int code, const Array& out, std::string_view text) {
  if (code != 0 && is_untouched(out) && last_error.find(text) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "code " << code << ", message " << last_error;
}

}  // namespace halmoe::test
