#include "tests/promises/operation.h"
#include "tests/reference/layer.h"
#include "tests/reference/matmul.h"

namespace halmoe::test {
namespace {

/// Adds an operand whose batch axes, after any take, broadcast to `batch`, and returns them.
std::vector<int64_t> add_operand(Dice& dice, Arguments& a, const std::string& name, DType dtype,
                                 std::vector<int64_t> batch, const Dims& matrix) {
  batch.erase(batch.begin(), batch.end() - dice.below(std::ssize(batch) + 1));
  for (int64_t& size : batch) size = dice.one_in(4) ? 1 : size;
  std::vector<int64_t> shape = batch;
  const int64_t outer = a.numbers["num_batch_axes"];
  if (std::ssize(batch) >= outer && !dice.one_in(3)) {
    const bool is_flat = a.numbers["flat_indices"] != 0;
    const auto first = shape.begin() + outer;
    const auto end = is_flat ? shape.end() : first + dice.below(shape.end() - first + 1);
    const Dims index_shape = std::span(first, end);
    std::vector<int64_t> indexed(is_flat ? 1 + dice.below(2) : 1);
    for (int64_t& size : indexed) size = 1 + dice.below(3);
    shape.insert(shape.erase(first, end), indexed.begin(), indexed.end());
    a.inputs.emplace(name + "_indices", dice.indices(index_shape, 0, reference::count_of(indexed)));
  }
  shape.insert(shape.end(), matrix.begin(), matrix.end());
  a.inputs.emplace(name, dice.array(dtype, shape));
  return batch;
}

Arguments draw_gather_mm(Dice& dice) {
  const bool is_flat = dice.one_in(4);
  Arguments a{.numbers = {{"flat_indices", is_flat ? 1 : 0},
                          {"num_batch_axes", is_flat ? 0 : dice.pick({0, 0, 1})}}};
  const DType dtype = dice.pick(std::array{f32, f32, f16, bf16, f64, c64, c128});
  const Dims sizes{dice.rows(), dice.width(), dice.width()};
  std::vector<int64_t> batch(dice.below(reference::count_of(sizes) < 20000 ? 4 : 2));
  for (int64_t& size : batch) size = dice.few(3);
  auto shape = add_operand(dice, a, "lhs", dtype, batch, {sizes[0], sizes[1]});
  auto other = add_operand(dice, a, "rhs", dtype == f32 ? dice.pick(kFloats) : dtype, batch,
                           {sizes[1], sizes[2]});
  if (shape.size() < other.size()) std::swap(shape, other);
  for (auto size = shape.rbegin(), theirs = other.rbegin(); theirs != other.rend();
       ++size, ++theirs) {
    if (*size == 1) *size = *theirs;
  }
  shape.insert(shape.end(), {sizes[0], sizes[2]});
  a.outputs = {{"out", {dtype, shape}}};
  return a;
}

GatherMmOptions gather_mm_options(const Arguments& a) {
  return {find(a.inputs, "lhs_indices"), find(a.inputs, "rhs_indices"),
          a.numbers.at("num_batch_axes"), a.number<bool>("flat_indices")};
}

BoundCall bind_gather_mm(Arguments& a) {
  return [lhs = a["lhs"], rhs = a["rhs"], out = a.out(), options = gather_mm_options(a)](
             Context& context) { gather_mm(context, lhs, rhs, out, options); };
}

Tensors expected_gather_mm(const Arguments& a) {
  return {{"out", reference::gather_mm(a["lhs"], a["rhs"], gather_mm_options(a))}};
}

/// `x` and `offsets`. Rows past the last group are NaN.
Arguments draw_groups(Dice& dice) {
  const Array x = dice.floats({dice.rows(), dice.width()});
  const int64_t rows = x.shape()[0];
  Values ends = dice.numbers(dice.few(4), 0, rows + 1);
  std::ranges::sort(ends);
  if (!ends.empty() && dice.one_in(2)) ends.back() = static_cast<double>(rows);
  for (auto row = static_cast<int64_t>(ends.empty() ? 0 : ends.back()); row < rows; ++row) {
    poison_row(x, row);
  }
  return {.inputs = {{"x", x}, {"offsets", dice.indices({std::ssize(ends)}, ends)}}};
}

Arguments draw_grouped_mm(Dice& dice) {
  Arguments a = draw_groups(dice);
  const Array x = a["x"];
  const Dims shape{a["offsets"].size(), x.shape()[1], dice.width()};
  a.inputs.emplace("w", x.dtype() == f32 ? dice.floats(shape) : dice.array(x.dtype(), shape));
  a.numbers["lists"] = dice.pick({0, 0, 1});
  a.outputs = {{"out", {x.dtype(), {x.shape()[0], shape[2]}}}};
  return a;
}

BoundCall bind_grouped_mm(Arguments& a) {
  return [x = a["x"], w = weights_of(a, "w"), offsets = a["offsets"],
          out = a.out()](Context& context) { grouped_mm(context, x, w, offsets, out); };
}

Tensors expected_grouped_mm(const Arguments& a) {
  return {{"out", reference::grouped_mm(a["x"], a["w"], a["offsets"])}};
}

Arguments draw_grouped_mm_wgrad(Dice& dice) {
  Arguments a = draw_groups(dice);
  const Array x = a["x"];
  const int64_t columns = dice.width();
  a.inputs.emplace("grad", dice.array(x.dtype(), {x.shape()[0], columns}));
  a.outputs = {{"out", {x.dtype(), {a["offsets"].size(), x.shape()[1], columns}}}};
  return a;
}

BoundCall bind_grouped_mm_wgrad(Arguments& a) {
  return [x = a["x"], grad = a["grad"], offsets = a["offsets"], out = a.out()](Context& context) {
    grouped_mm_wgrad(context, x, grad, offsets, out);
  };
}

Tensors expected_grouped_mm_wgrad(const Arguments& a) {
  return {{"out", reference::grouped_mm_wgrad(a["x"], a["grad"], a["offsets"])}};
}

}  // namespace

std::vector<Operation> matmul_operations() {
  return {{"gather_mm", draw_gather_mm, bind_gather_mm, expected_gather_mm, true},
          {"grouped_mm", draw_grouped_mm, bind_grouped_mm, expected_grouped_mm, true},
          {"grouped_mm_wgrad", draw_grouped_mm_wgrad, bind_grouped_mm_wgrad,
           expected_grouped_mm_wgrad, true}};
}

}  // namespace halmoe::test
