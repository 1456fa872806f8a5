#include "tests/promises/operation.h"
#include "tests/reference/quantized.h"

namespace halmoe::test {
namespace {

Dims draw_shape(Dice& dice, int64_t block) {
  Dims shape;
  if (dice.one_in(3)) shape.push_back(dice.few(3));
  if (!dice.one_in(6)) shape.push_back(dice.rows());
  shape.push_back((dice.width() + block - 1) / block * block * dice.few(2));
  return shape;
}

Arguments draw_quantize(Dice& dice) {
  Arguments a{.inputs = {{"w", dice.floats(draw_shape(dice, 32))}},
              .numbers = {{"format", dice.below(3)}}};
  a.outputs = {{"out", {u8, quantized_shape(a["w"].shape(), a.number<QuantFormat>("format"))}}};
  return a;
}

BoundCall bind_quantize(Arguments& a) {
  return [w = a["w"], format = a.number<QuantFormat>("format"), out = a.out()](Context& context) {
    quantize(context, w, format, out);
  };
}

/// Any blocks will do whose values lie within a format's widest step of `w`.
Tensors expected_quantize(const Arguments& a) {
  const auto format = a.number<QuantFormat>("format");
  const double step = std::array{0.005, 0.126, 0.251}.at(static_cast<int>(format));
  const Values given = a["w"].values();
  const Values stored = reference::dequantize(a.out(), format, a["w"].shape()).values();
  for (std::size_t first = 0; first < given.size(); first += 32) {
    double peak = 0;
    for (std::size_t i = first; i < first + 32; ++i) peak = std::max(peak, std::abs(given[i]));
    for (std::size_t i = first; i < first + 32; ++i) {
      if (std::abs(stored[i] - given[i]) <= step * peak + 1e-5) continue;
      throw std::range_error("value " + std::to_string(i) + " was stored too far off");
    }
  }
  return a.outputs;
}

Arguments draw_dequantize(Dice& dice) {
  const auto format = static_cast<QuantFormat>(dice.below(6));
  const Dims shape = draw_shape(dice, format < QuantFormat::q4_k ? 32 : 256);
  Arguments a{.outputs = {{"out", {f32, shape}}}};
  add_blocks(dice, a, "w", format, shape);
  return a;
}

BoundCall bind_dequantize(Arguments& a) {
  return [w = QuantizedTensor(a["w"], a.number<QuantFormat>("w"), a.lists.at("w")),
          out = a.out()](Context& context) { dequantize(context, w, out); };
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
