// Tensors past 2^31 elements. Each is zeros but for a small case in its far corner, and the far
// corner of the result must be that case's.

#include <sys/mman.h>

#include "tests/cpp/layer_case.h"
#include "tests/promises/placement.h"
#include "tests/reference/matmul.h"
#include "tests/reference/quantized.h"
#include "tests/reference/routing.h"

namespace halmoe::test {
namespace {

constexpr int64_t kRows = 524289;
constexpr int64_t kWidth = 4096;
constexpr int64_t kLongest = INT32_MAX;
constexpr int64_t kLongestTiled = kLongest - (1 << 20) + 1;
constexpr double kSlack = 1e-5;

Array corner(Array array, const Dims& shape) {
  for (int axis = 0; axis < shape.size(); ++axis) {
    array = array.slice(axis, array.shape()[axis] - shape[axis], shape[axis]);
  }
  return array;
}

Array vast(DType dtype, const Dims& shape) {
  Array array = lazy_zeros(dtype, shape, {}, Edge::low);
  madvise(array.data(), array.size() * size_of(dtype), MADV_HUGEPAGE);
  return array;
}

Array embedded(const Array& small, const Dims& shape) {
  Array array = vast(small.dtype(), shape);
  copy_elements(small, corner(array, small.shape()));
  return array;
}

testing::AssertionResult ends_in(const Array& result, const Array& expected,
                                 double slack = kSlack) {
  return is_close(corner(result, expected.shape()), expected, slack);
}

/// -1 but for the last.
Array ending_in(const Dims& shape, int64_t last) {
  Array indices(i32, shape);
  indices.set(indices.size() - 1, static_cast<double>(last));
  return indices;
}

/// These touch little of their tensors.
class Vast : public testing::Test {
 protected:
  Array draw(const Dims& shape, DType dtype = bf16) { return Array::random(random, dtype, shape); }

  Context context;
  Random random{0};
  LayerCase c{random, {1, 32, 3, 1, 1, bf16, bf16, Gating::interleaved}};
  ExpertsOptions interleaved{.gating = Gating::interleaved};
  /// A matrix unit rounds the layer's hidden rows to bfloat16.
  double layer_slack = may_round(context, bf16, std::nullopt) ? kRoundingSlack : kSlack;
  Array first = Array::filled(i32, {1}, 0);
  Array one_row = Array::filled(i32, {1}, 1);
};

/// These go through all of theirs.
class Large : public Vast {
 protected:
  void SetUp() override {
    if (std::getenv("HALMOE_TEST_LARGE") == nullptr) {
      GTEST_SKIP() << "set HALMOE_TEST_LARGE to run tests that need up to 13 GiB";
    }
  }
};

TEST_F(Vast, TheLayerReachesDeepSeekV3sLastExpert) {
  const Array gate_up = embedded(c.gate_up, {256, 4096, 7168});
  const Array down = embedded(c.down, {256, 7168, 2048});
  const Array x = embedded(c.x, {1, 7168});
  const Array ids = ending_in({1, 1}, 255);
  const Array out(bf16, x.shape());
  const Array saved(f32, {1, 4096});
  moe(context, x, ids, c.weights, gate_up, down, out,
      {.gating = Gating::interleaved, .pre_activations = saved});
  EXPECT_TRUE(ends_in(out, c.expected(), layer_slack));

  moe_backward(context, x, ids, c.weights, gate_up, down, saved, x, {.x = out}, interleaved);
  EXPECT_TRUE(ends_in(out,
                      reference::moe_backward(c.x, c.ids, c.weights, c.gate_up, c.down,
                                              corner(saved, {1, 6}), c.x, c.options)
                          .x,
                      layer_slack));

  constexpr QuantFormat kFormat = QuantFormat::q8_0;
  const Array blocks = reference::random_blocks(random, kFormat, c.gate_up.shape());
  const Array all_blocks = embedded(blocks, quantized_shape(gate_up.shape(), kFormat));
  c.gate_up = reference::dequantize(blocks, kFormat, c.gate_up.shape());
  c.options.precision = Precision::float32;  // AMX would round the weights.
  moe(context, x, ids, c.weights, QuantizedTensor(all_blocks, kFormat, gate_up.shape()), down, out,
      c.options);
  EXPECT_TRUE(ends_in(out, c.expected()));
}

TEST_F(Vast, TheMatmulsReachDeepSeekV3sLastExpert) {
  const Array x = draw({1, 5});
  const Array w = draw({1, 5, 7});
  const Array expected = reference::grouped_mm(x, w, one_row);
  const Array all = embedded(w, {256, 4096, 7168});
  const Array grouped(bf16, {1, 7168});
  grouped_mm(context, embedded(x, {1, 4096}), all, embedded(one_row, {256}), grouped);
  EXPECT_TRUE(ends_in(grouped, expected));
  const Array gathered(bf16, {1, 7168});
  gather_mm(context, embedded(x, {1, 4096}), all, gathered, {.rhs_indices = ending_in({}, 255)});
  EXPECT_TRUE(ends_in(gathered, expected));
}

TEST_F(Vast, RoutingReadsTheLastRow) {
  const Array row = draw({1, 9});
  const Array rows = embedded(row, {kRows, kWidth});
  const Array out(bf16, {1, kWidth});
  scatter(context, rows, {ending_in({kRows}, 0), 1, 1}, out);
  EXPECT_TRUE(ends_in(out, row));
  const Array dots(f32, {kRows});
  scatter_wgrad(context, rows, rows, {ending_in({kRows}, kRows - 1), 1, kRows}, dots);
  EXPECT_TRUE(ends_in(dots, reference::scatter_wgrad(row, row, first, 1)));
}

TEST_F(Vast, AnAxisTooLongToTileIsRefused) {
  const Array row = vast(bf16, {1, kLongestTiled + 1});
  const Array dot(f32, {1});
  const char* const text = "must be at most 2^31 - 2^20";
  EXPECT_TRUE(
      fails(ErrorKind::value, text, [&] { scatter_wgrad(context, row, row, {first, 1}, dot); }));
  EXPECT_TRUE(fails(ErrorKind::value, text, [&] { route_shape(row, 1); }));
  EXPECT_TRUE(fails(ErrorKind::value, text, [&] { scatter_wgrad_shape({first, 1, kLongest}); }));
  EXPECT_TRUE(fails(ErrorKind::value, text,
                    [&] { moe(context, row, c.ids, c.weights, c.gate_up, c.down, row); }));
}

TEST_F(Large, Routing) {
  const Array row = draw({1, 9});
  for (const Dims& shape : {Dims{kRows, kWidth}, Dims{1, kLongestTiled}}) {
    SCOPED_TRACE(testing::Message() << shape);
    const Array rows = embedded(row, shape);
    const Array indices = ending_in({shape[0]}, shape[0] - 1);
    const Routing last(indices, 1, shape[0]);
    for (const auto move_rows : {gather, scatter}) {
      const Array out = vast(bf16, shape);
      move_rows(context, rows, last, out, {});
      EXPECT_TRUE(ends_in(out, row));
    }
    const Array dots(f32, {shape[0]});
    scatter_wgrad(context, rows, rows, last, dots);
    EXPECT_TRUE(ends_in(dots, reference::scatter_wgrad(row, row, first, 1)));
  }
}

TEST_F(Large, RouteAndItsGradient) {
  const Array logits = draw({1, kWidth}, f32);
  const Array all = embedded(logits, {kRows, kWidth});
  const Array ids(i32, {kRows, 1});
  const Array weights(f32, {kRows, 1});
  const RouteOptions options{.scoring = Scoring::sigmoid};
  route(context, all, 1, ids, weights, options);
  const reference::Routed expected = reference::route(logits, 1, options);
  EXPECT_TRUE(ends_in(ids, expected.expert_ids));
  EXPECT_TRUE(ends_in(weights, expected.weights));
  const Array out = vast(f32, all.shape());
  route_backward(context, all, ids, weights, out, options);
  EXPECT_TRUE(ends_in(
      out, reference::route_backward(logits, expected.expert_ids, expected.weights, options)));
}

TEST_F(Large, Matmuls) {
  const Array x = draw({1, 1});
  const Array w = draw({1, 1, 1});
  const Array expected = reference::grouped_mm(x, w, one_row);
  for (const auto& [rows, depth, columns] : std::vector<std::array<int64_t, 3>>{
           {kRows, 1, kWidth}, {1, 1, kLongest}, {1, kLongest, 1}}) {
    SCOPED_TRACE(testing::Message() << Dims({rows, depth, columns}));
    const Array left = embedded(x, {rows, depth});
    const Array right = embedded(w, {1, depth, columns});
    const Array out = vast(bf16, {rows, columns});
    grouped_mm(context, left, right, ending_in({1}, rows), out);
    EXPECT_TRUE(ends_in(out, expected));
    if (rows == 1) continue;
    corner(out, {1, 1}).set(0, kNaN);
    gather_mm(context, left, right.entry(0), out);
    EXPECT_TRUE(ends_in(out, expected));
  }
}

TEST_F(Large, RowsPastTheLastGroupAreZeroOnTheLongestAxis) {
  const Array out = embedded(draw({1, 1}), {kLongest, 1});
  grouped_mm(context, vast(bf16, {kLongest, 1}), draw({1, 1, 1}), one_row, out);
  EXPECT_TRUE(ends_in(out, Array::filled(f64, {1, 1}, 0)));
}

TEST_F(Large, WeightGradients) {
  const Array x = draw({1, 5});
  const Array row = embedded(x, {1, kWidth});
  const Array out = vast(bf16, {129, kWidth, kWidth});
  grouped_mm_wgrad(context, row, row, embedded(one_row, {129}), out);
  EXPECT_TRUE(ends_in(out, reference::grouped_mm_wgrad(x, x, one_row)));

  const Array saved = draw({1, 6});
  const Array token = embedded(c.x, {1, kWidth});
  moe_backward(context, token, ending_in({1, 1}, 128), c.weights, embedded(c.gate_up, out.shape()),
               embedded(c.down, {129, kWidth, kWidth / 2}), embedded(saved, {1, kWidth}), token,
               {.gate_up = out}, interleaved);
  EXPECT_TRUE(ends_in(
      out,
      reference::moe_backward(c.x, c.ids, c.weights, c.gate_up, c.down, saved, c.x, c.options)
          .gate_up,
      layer_slack));
}

TEST_F(Large, TheLayer) {
  const Array x = embedded(c.x, {kRows, kWidth});
  const Array out = vast(bf16, x.shape());
  moe(context, x, ending_in({kRows, 1}, 0), embedded(c.weights, {kRows, 1}),
      embedded(c.gate_up, {1, 6, kWidth}), embedded(c.down, {1, kWidth, 3}), out, c.options);
  EXPECT_TRUE(ends_in(out, c.expected(), layer_slack));

  const Experts experts(context, embedded(c.gate_up, {129, kWidth, kWidth}),
                        embedded(c.down, {129, kWidth, kWidth / 2}), interleaved);
  const Array packed(bf16, {1, kWidth});
  experts(context, corner(x, {1, kWidth}), ending_in({1, 1}, 128), c.weights, packed);
  EXPECT_TRUE(ends_in(packed, c.expected(), layer_slack));
}

TEST_F(Large, QuantizeAndBack) {
  constexpr QuantFormat kFormat = QuantFormat::q8_0;
  const Array w = draw({1, 32});
  const Dims shape{kRows, kWidth};
  const Array blocks = vast(u8, quantized_shape(shape, kFormat));
  quantize(context, embedded(w, shape), kFormat, blocks);
  const Array back = vast(f32, shape);
  dequantize(context, {blocks, kFormat, shape}, back);
  EXPECT_LT(reference::relative_error(corner(back, w.shape()), w), 0.005);
}

TEST_F(Large, Xla) {
  const Array row(u8, {1, 2}, {3, 5});
  for (const Dims& shape : {Dims{kRows, kWidth}, Dims{2, kLongest}}) {
    const Array all = embedded(row, shape);
    const Array out = vast(u8, shape);
    xla_gather(context, all, first, out, {shape, {0, 1}, {}, {0}});
    EXPECT_TRUE(ends_in(out, row));
    xla_scatter(context, all, first, all, out, {{0, 1}, {}, {0}, false, false, ReduceMode::sum});
    EXPECT_TRUE(ends_in(out, {u8, {1, 2}, {6, 10}}));
  }
}

}  // namespace
}  // namespace halmoe::test
