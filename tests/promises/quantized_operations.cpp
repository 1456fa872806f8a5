#include "tests/promises/operation.h"
#include "tests/reference/quantized.h"

namespace halmoe::test {
namespace {

using enum QuantFormat;

Dims draw_shape(Dice& dice, int64_t block, bool needs_rows) {
  Dims shape;
  if (dice.one_in(3)) shape.push_back(dice.few(3));
  if (needs_rows || !dice.one_in(6)) shape.push_back(dice.rows());
  shape.push_back((dice.width() + block - 1) / block * block * dice.few(2));
  return shape;
}

/// How far a stored value may lie from `w`, as a share of the largest in its block.
const std::map<QuantFormat, double> kWidestMisses{{q8_0, 0.005}, {q4_0, 0.126}, {mxfp4, 0.251},
                                                  {q5_0, 0.1},   {q4_k, 0.16},  {q5_k, 0.08},
                                                  {q6_k, 0.05},  {fp8, 0.036}};

Arguments draw_quantize(Dice& dice) {
  const QuantFormat format = dice.pick(kWidestMisses).first;
  const bool is_fp8 = format == fp8;
  const Dims shape = draw_shape(dice, is_fp8 ? 1 : reference::values_in_block(format), is_fp8);
  Arguments a{.inputs = {{"w", dice.floats(shape)}},
              .outputs = {{"out", {u8, quantized_shape(shape, format)}}},
              .numbers = {{"format", static_cast<int64_t>(format)}}};
  if (is_fp8) a.outputs.emplace("scales", Array(f32, quantized_scales_shape(shape, format)));
  return a;
}

BoundCall bind_quantize(Arguments& a) {
  return [w = a["w"], format = a.number<QuantFormat>("format"), out = a.out(),
          scales = find(a.outputs, "scales")](Context& context) {
    if (scales) return quantize(context, w, format, out, *scales);
    quantize(context, w, format, out);
  };
}

/// Any bytes will do whose values lie near enough to `w`.
Tensors expected_quantize(const Arguments& a) {
  const auto format = a.number<QuantFormat>("format");
  const Values given = a["w"].values();
  const Values stored = (format == fp8 ? reference::dequantize({.format = fp8,
                                                                .codes = a.out(),
                                                                .scales = a.outputs.at("scales"),
                                                                .block = {128, 128}})
                                       : reference::dequantize(a.out(), format, a["w"].shape()))
                            .values();
  const std::size_t block = format == fp8 ? given.size() : reference::values_in_block(format);
  for (std::size_t first = 0; first < given.size(); first += block) {
    double peak = 0;
    for (std::size_t i = first; i < first + block; ++i) peak = std::max(peak, std::abs(given[i]));
    for (std::size_t i = first; i < first + block; ++i) {
      if (std::abs(stored[i] - given[i]) <= kWidestMisses.at(format) * peak + 1e-5) continue;
      throw std::range_error("value " + std::to_string(i) + " was stored too far off");
    }
  }
  return a.outputs;
}

Arguments draw_dequantize(Dice& dice) {
  const int64_t block = dice.pick({256, 256, 32, 16, 14, 1});
  const Dims shape = draw_shape(dice, block, block < 32);
  Arguments a{.outputs = {{"out", {f32, shape}}}};
  add_quantized(dice, a, "w", shape);
  return a;
}

BoundCall bind_dequantize(Arguments& a) {
  return
      [w = quantized_of(a, "w"), out = a.out()](Context& context) { dequantize(context, w, out); };
}

Tensors expected_dequantize(const Arguments& a) {
  return {{"out", floats_of(a, "w")}};
}

}  // namespace

std::vector<Operation> quantized_operations() {
  return {{"quantize", draw_quantize, bind_quantize, expected_quantize},
          {"dequantize", draw_dequantize, bind_dequantize, expected_dequantize}};
}

}  // namespace halmoe::test
