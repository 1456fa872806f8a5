#include "tests/promises/operation.h"
#include "tests/reference/linear.h"

namespace halmoe::test {
namespace {

Dims followed_by(Dims shape, int64_t size) {
  shape.push_back(size);
  return shape;
}

Arguments draw_linear(Dice& dice) {
  Arguments a{.numbers = {{"packs", dice.below(2)}}};
  if (dice.one_in(2)) a.numbers["precision"] = dice.below(3);
  const bool has_ids = dice.one_in(2);
  Dims rows{dice.rows()};
  if (dice.one_in(3)) rows.push_back(dice.few(2));
  if (!has_ids && rows[0] < 4 && dice.one_in(4)) rows = {};

  const int64_t block = dice.pick({1, 1, 1, 1, 14, 32, 256});
  const int64_t depth = (dice.width() + block - 1) / block * block;
  const int64_t columns = dice.width();
  Dims row_of_w{columns};
  Dims row_of_x = rows;
  if (has_ids) {
    const int64_t experts = dice.few(4);
    row_of_w = {experts, columns};
    rows.push_back(dice.few(3));
    if (dice.one_in(2)) row_of_x = rows;
    a.inputs.emplace("expert_ids",
                     dice.indices(rows, experts == 0 || dice.one_in(2) ? -1 : 0, experts));
    a.numbers["lists"] = dice.pick({0, 0, 1});
  }
  if (block > 1) {
    add_quantized(dice, a, "w", followed_by(row_of_w, depth));
  } else {
    a.inputs.emplace("w", dice.floats(followed_by(row_of_w, depth), 3 / std::sqrt(depth + 1)));
  }
  if (dice.one_in(2)) a.inputs.emplace("bias", dice.floats(row_of_w));
  a.inputs.emplace("x", dice.floats(followed_by(row_of_x, depth)));
  a.outputs = {{"out", {a["x"].dtype(), followed_by(rows, columns)}}};
  return a;
}

LinearOptions linear_options(const Arguments& a) {
  return {find(a.inputs, "expert_ids"), find(a.inputs, "bias"), precision_of(a)};
}

BoundCall bind_linear(Arguments& a) {
  return [x = a["x"], w = GivenWeights(a, "w"), out = a.out(), options = linear_options(a)](
             Context& context) mutable { linear(context, x, w.in(context), out, options); };
}

Tensors expected_linear(const Arguments& a) {
  if (has_wild_blocks(a)) return a.outputs;
  return {{"out", reference::linear(a["x"], floats_of(a, "w"), linear_options(a))}};
}

Arguments draw_linear_backward(Dice& dice) {
  Arguments a = draw_linear(dice);
  const Dims result_shape = a.out().shape();
  a.outputs.clear();
  want_gradients(dice, a, {"w"});
  a.inputs.emplace("grad", dice.floats(result_shape));
  return a;
}

BoundCall bind_linear_backward(Arguments& a) {
  const LinearGradients out{find(a.outputs, "out.x"), find(a.outputs, "out.w"),
                            find(a.outputs, "out.bias")};
  return [x = a["x"], w = GivenWeights(a, "w"), grad = a["grad"], out,
          options = linear_options(a)](Context& context) mutable {
    linear_backward(context, x, w.in(context), grad, out, options);
  };
}

Tensors expected_linear_backward(const Arguments& a) {
  if (has_wild_blocks(a)) return a.outputs;
  const auto g =
      reference::linear_backward(a["x"], floats_of(a, "w"), a["grad"], linear_options(a));
  return {{"out.x", g.x}, {"out.w", g.w}, {"out.bias", g.bias}};
}

}  // namespace

std::vector<Operation> linear_operations() {
  return {
      {"linear", draw_linear, bind_linear, expected_linear},
      {"linear_backward", draw_linear_backward, bind_linear_backward, expected_linear_backward}};
}

}  // namespace halmoe::test
