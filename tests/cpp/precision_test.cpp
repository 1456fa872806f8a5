// What `precision` permits, and bfloat16 at the sizes where its paths have edges.

#include "tests/cpp/layer_case.h"
#include "tests/reference/matmul.h"
#include "tests/reference/quantized.h"

namespace halmoe::test {
namespace {

HALMOE_SUITE_ON_EACH_ISA(Precisions);

TEST_P(Precisions, BoundTheErrorOfTheLayer) {
  for (const DType x_type : kFloats) {
    LayerCase c(random, {40, 96, 160, 3, 2, x_type, bf16});
    const Array expected = c.expected();
    for (const std::optional<Precision> precision : std::vector<std::optional<Precision>>{
             std::nullopt, Precision::float32, Precision::bfloat16, Precision::int8}) {
      c.options.precision = precision;
      const bool is_rounded = may_round(context, x_type, precision);
      for (const Array& out : {c.in_place(context), c.packed(context)}) {
        // Only a path that rounds is this far off, so this also shows that it was taken.
        EXPECT_EQ(!is_close(out, expected, 1e-5), is_rounded);
        EXPECT_LT(reference::relative_error(out, expected), x_type == bf16 ? 4e-3 : 6e-3);
      }
    }
  }
}

TEST_P(Precisions, NeverRoundWeights) {
  for (const DType weight_type : {f32, f16}) {
    LayerCase c(random, {40, 96, 64, 2, 2, f32, weight_type});
    c.options.precision = Precision::bfloat16;
    EXPECT_TRUE(is_close(c.in_place(context), c.expected(), 1e-5));
    EXPECT_TRUE(is_close(c.packed(context), c.expected(), 1e-5));
  }
}

TEST_P(Precisions, KeepSumsInFloat32) {
  // Two experts give 257 and -256. In bfloat16, the first would be 256.
  LayerCase c(random, {9, 2, 2, 2, 2, bf16, bf16, Gating::none});
  c.options.activation = Activation::relu;
  c.gate_up = Array(bf16, {2, 2, 2}, {1, 0, 0, 1, 1, 0, 0, 1});
  c.down = Array(bf16, {2, 2, 2}, {256, 1, 256, 1, -256, 0, -256, 0});
  c.x = c.weights = Array(bf16, {9, 2}, Values(18, 1));
  c.ids = Array(i32, {1, 2}, {0, 1}).slice(0, 0, 9, 0);
  EXPECT_EQ(c.in_place(context).values(), Values(18, 1));
  EXPECT_EQ(c.packed(context).values(), Values(18, 1));
}

TEST_P(Precisions, Int8RoundsUnderQuantisedWeights) {
  const LayerCase c(random, {7, 64, 64, 2, 2});
  const Array gate_up_blocks =
      reference::random_blocks(random, QuantFormat::q4_0, c.gate_up.shape());
  const Array down_blocks = reference::random_blocks(random, QuantFormat::q4_0, c.down.shape());
  const auto run = [&](const MoeOptions& options) {
    Array out(f32, c.x.shape());
    moe(context, c.x, c.ids, c.weights,
        QuantizedTensor(gate_up_blocks, QuantFormat::q4_0, c.gate_up.shape()),
        QuantizedTensor(down_blocks, QuantFormat::q4_0, c.down.shape()), out, options);
    return out;
  };
  EXPECT_FALSE(has_same_bits(run({.precision = Precision::int8}), run({})));
  EXPECT_TRUE(fails(ErrorKind::value, "precision is unknown",
                    [&] { run({.precision = static_cast<Precision>(3)}); }));
}

TEST_P(Precisions, LeaveATokenItsBitsInAnyBatchAndOnAnyThreads) {
  // Two depth blocks, two row blocks, and every kind of last tile.
  LayerCase c(random, {420, 2090, 40, 1, 1, f32, bf16});
  c.options.precision = Precision::bfloat16;
  const Experts experts = c.pack(context);
  const Array whole = c.packed(context);
  for (const int64_t tokens : {1, 5, 16, 17, 32, 33, 55, 64}) {
    Context other = context_with(tokens % 2 == 0 ? 1 : 7);
    const auto part = [&](const Array& rows) { return rows.slice(0, 201, tokens); };
    const Array out(f32, {tokens, 2090});
    experts(other, part(c.x), part(c.ids), part(c.weights), out);
    EXPECT_TRUE(has_same_bits(out, part(whole))) << tokens;
  }
}

TEST_P(Precisions, ProductsOfBfloat16AreExactAtEveryEdge) {
  const auto whole_numbers = [&](const Dims& shape) {
    Values values(reference::count_of(shape));
    for (double& value : values) value = static_cast<double>(random() % 7) - 3;
    return Array(bf16, shape, values);
  };
  for (const auto [rows, depth, columns] : std::vector<std::array<int64_t, 3>>{{5, 1, 1},
                                                                               {16, 32, 32},
                                                                               {37, 2112, 160},
                                                                               {128, 64, 96},
                                                                               {33, 65, 97},
                                                                               {50, 2049, 33},
                                                                               {390, 37, 66},
                                                                               {70, 550, 600}}) {
    const Array x = whole_numbers({rows, depth});
    const Array grad = whole_numbers({rows, columns});
    const Array offsets(i32, {1}, {static_cast<double>(rows)});
    const Array w = whole_numbers({1, depth, columns});
    const Array product = reference::grouped_mm(x, w, offsets);
    const Array gradient = reference::grouped_mm_wgrad(x, grad, offsets);
    for (const Layout layout : kLayouts) {
      const Array out(bf16, grad.shape());
      grouped_mm(context, x, in_layout(w, layout), offsets, out);
      EXPECT_TRUE(has_same_bits(out, Array(bf16, out.shape(), product.values())));
      const Array of_w(bf16, w.shape());
      grouped_mm_wgrad(context, in_layout(x, layout), in_layout(grad, layout), offsets, of_w);
      EXPECT_TRUE(has_same_bits(of_w, Array(bf16, w.shape(), gradient.values())));
    }
  }
}

TEST_P(Precisions, LetAnExpertsRunWithOrWithoutTheMatrixUnits) {
  if (!has_bfloat16_unit(GetParam())) GTEST_SKIP() << "this level has no matrix unit";
  const LayerCase c(random, {20, 70, 50, 2, 2, bf16, bf16});
  Context vectors({.max_isa = Isa::avx512});
  for (const auto& [packer, runner] :
       {std::pair(&context, &vectors), std::pair(&vectors, &context)}) {
    const Array out(bf16, c.x.shape());
    c.pack (*packer)(*runner, c.x, c.ids, c.weights, out);
    EXPECT_TRUE(is_close(out, c.expected(), 1e-5));
  }
}

}  // namespace
}  // namespace halmoe::test
