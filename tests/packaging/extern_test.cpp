// The _extern entry points, called as Halide calls them: a bounds query, and then a call on no more
// than it asked for. Any region must have the values of the whole result.

#include <halmoe/kernels/extern.h>

#include "tests/packaging/linkable.h"
#include "tests/reference/layer.h"
#include "tests/reference/matmul.h"
#include "tests/reference/routing.h"

namespace halmoe::test {
namespace {

using Buffers = std::vector<halide_buffer_t*>;

class ExternStages : public testing::Test {
 protected:
  void SetUp() override {
    halide_set_error_handler([](void*, const char* message) { last_error = message; });
  }

  Array floats(const Dims& shape) { return Array::random(random, f32, shape); }

  /// `stage` gets the inputs and then the outputs, which all have one shape.
  void check_regions(const std::vector<Array>& inputs, const std::vector<Array>& results,
                     const std::function<int(const Buffers&)>& stage) {
    for (int round = 0; round < 40; ++round) {
      std::vector<Array> expected = results;
      std::vector<int> mins;
      for (int axis = results[0].rank() - 1; axis >= 0; --axis) {
        const int64_t size = results[0].shape()[axis];
        const int64_t first = mins.emplace_back(random() % size);
        const auto count = static_cast<int64_t>(1 + random() % (size - first));
        for (Array& part : expected) part = part.slice(axis, first, count);
      }
      std::vector<Array> outputs;
      std::vector<View> views;
      views.reserve(inputs.size() + results.size());
      for (const Array& input : inputs)
        views.emplace_back(ConstTensor(nullptr, f32, input.shape()));
      for (const Array& part : expected) {
        const DType dtype = part.dtype() == f64 ? f32 : part.dtype();
        views.emplace_back(outputs.emplace_back(dtype, part.shape()), mins);
      }
      ASSERT_EQ(stage({views.begin(), views.end()}), 0) << last_error;
      ASSERT_TRUE(is_untouched(outputs[0]));

      for (std::size_t i = 0; i < inputs.size(); ++i) views[i] = asked_part(inputs[i], views[i]);
      ASSERT_EQ(stage({views.begin(), views.end()}), 0) << last_error;
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        ASSERT_TRUE(is_close(outputs[i], expected[i], 1e-4));
      }
    }
  }

  static View asked_part(Array input, const halide_buffer_t* query) {
    std::vector<int> mins;
    for (int axis = 0; axis < input.rank(); ++axis) {
      const halide_dimension_t& asked = query->dim[axis];
      const int ours = input.rank() - 1 - axis;
      EXPECT_TRUE(asked.min >= 0 && asked.min + asked.extent <= input.shape()[ours]);
      input = input.slice(ours, mins.emplace_back(asked.min), asked.extent);
    }
    return {input, mins};
  }

  Random random{7};
  const Array ids = reference::random_expert_ids(random, 9, 3, 5);
  const Array offsets{i32, {5}, {0, 4, 4, 9, 9}};
};

TEST_F(ExternStages, Route) {
  const Array logits = floats({9, 6});
  const Array bias = floats({6});
  const auto [picks, weights] = reference::route(logits, 3, {.renormalize = true, .bias = bias});
  check_regions({logits, bias}, {Array(i32, picks.shape(), picks.values()), weights}, [](auto& b) {
    return halmoe_route_f32_extern(b[0], b[1], 3, 0, 1, 1, 1, 1, 0, 6, b[2], b[3]);
  });
}

TEST_F(ExternStages, PlanAndMoveRows) {
  const reference::Planned planned = reference::plan(ids, 5, {.pad_to = 4});
  const int rows = std::ssize(planned.indices);
  const Array indices(i32, {rows}, planned.indices);
  const Array ends = Array::filled(i32, {rows}, -1);
  const Array inverse = Array::filled(i32, {rows}, -1);
  for (int row = 0; row < rows; ++row) {
    if (row < 5) ends.set(row, planned.offsets[row]);
    if (indices[row] >= 0) inverse.set(static_cast<int>(indices[row]), row);
  }
  check_regions({ids}, {ends, indices, inverse},
                [](auto& b) { return halmoe_plan_extern(b[0], 5, 4, 0, 3, 9, b[1], b[2], b[3]); });

  const Array x = floats({9, 40});
  const Array routed = floats({rows, 40});
  const Array weights = floats({27});
  check_regions({x, indices, weights}, {reference::gather(x, indices, 3, weights)},
                [](auto& b) { return halmoe_gather_f32_extern(b[0], b[1], b[2], 3, 9, b[3]); });
  check_regions(
      {routed, inverse, weights}, {reference::scatter(routed, indices, 9, 3, weights)},
      [&](auto& b) { return halmoe_scatter_f32_extern(b[0], b[1], b[2], 3, rows, b[3]); });
  check_regions({routed, x, inverse}, {reference::scatter_wgrad(routed, x, indices, 3)},
                [&](auto& b) {
                  return halmoe_scatter_wgrad_f32_extern(b[0], b[1], b[2], 3, 40, rows, b[3]);
                });
}

TEST_F(ExternStages, Multiply) {
  const Array w = floats({5, 20, 30});
  for (const int rows : {9, 12}) {
    const Array x = floats({rows, 20});
    const Array grad = floats({rows, 30});
    check_regions({x, w, offsets}, {reference::grouped_mm(x, w, offsets)}, [](auto& b) {
      return halmoe_grouped_mm_f32_extern(b[0], b[1], b[2], 20, 5, b[3]);
    });
    check_regions(
        {x, grad, offsets}, {reference::grouped_mm_wgrad(x, grad, offsets)},
        [&](auto& b) { return halmoe_grouped_mm_wgrad_f32_extern(b[0], b[1], b[2], rows, b[3]); });
  }
  const Array lhs = floats({2, 4, 20});
  const Array left(i32, {3}, {1, 0, 1});
  const Array right(i32, {3}, {4, 4, 2});
  check_regions(
      {lhs, w, left, right},
      {reference::gather_mm(lhs, w, {.lhs_indices = left, .rhs_indices = right})},
      [](auto& b) { return halmoe_gather_mm_f32_extern(b[0], b[1], b[2], b[3], 20, 2, 5, b[4]); });
}

TEST_F(ExternStages, Layer) {
  const Array x = Array::random(random, bf16, {9, 30});
  const Array weights = floats(ids.shape());
  const Array gate_up = Array::random(random, bf16, {5, 14, 30});
  const Array down = Array::random(random, bf16, {5, 30, 7});
  const Array whole(bf16, x.shape());
  ASSERT_EQ(kMoe[2](View(x), View(ids), View(weights), View(gate_up), View(down), 0, View(whole)),
            0);
  check_regions({x, ids, weights, gate_up, down}, {whole}, [](auto& b) {
    return halmoe_moe_bf16_extern(b[0], b[1], b[2], b[3], b[4], 0, 3, 30, 7, 5, b[5]);
  });
}

TEST_F(ExternStages, TakeLargerBuffersAndNegativeMins) {
  const Array x = floats({13, 22});
  const Array w = floats({5, 20, 30});
  const Array out(f32, {9, 30});
  ASSERT_EQ(halmoe_grouped_mm_f32_extern(View(x, {-1, -3}), View(w, {-7}), View(offsets), 20, 5,
                                         View(out, {-7})),
            0);
  EXPECT_TRUE(is_close(out, reference::grouped_mm(x.slice(0, 3, 9).slice(1, 1, 20), w, offsets)));
}

TEST_F(ExternStages, RefuseBadArgumentsBeforeWriting) {
  const Array x = floats({9, 2});
  const Array w = floats({5, 2, 3});
  const Array out(f32, {2, 3});
  const auto multiply = [&](const Array& ends, int depth, int first_row) {
    return halmoe_grouped_mm_f32_extern(View(x), View(w), View(ends), depth, 5,
                                        View(out, {0, first_row}));
  };
  EXPECT_TRUE(refused(multiply(offsets, 2, 8), out, "x holds 0 to 8 in dimension 1"));
  EXPECT_TRUE(refused(multiply(offsets, 2, -1), out, "begins at 0"));
  EXPECT_TRUE(refused(multiply(offsets, 0, 0), out, "depth is 0"));
  EXPECT_TRUE(refused(multiply(Array(i32, {5}, {3, 9, 8, 9, 9}), 2, 0), out, "not decrease"));
  EXPECT_TRUE(refused(multiply(floats({5}), 2, 0), out, "int32"));
  EXPECT_TRUE(refused(multiply(ids, 2, 0), out, "offsets must have 1 dimensions"));
  EXPECT_TRUE(
      refused(halmoe_grouped_mm_f32_extern(nullptr, View(w), View(offsets), 2, 5, View(out)), out,
              "x is null"));
}

}  // namespace
}  // namespace halmoe::test
