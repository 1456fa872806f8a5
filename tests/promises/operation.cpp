#include "tests/promises/operation.h"

#include <set>

#include "tests/reference/quantized.h"

namespace halmoe::test {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;

AssertionResult agrees(const Array& actual, const Array& expected, double slack) {
  if (actual.shape() != expected.shape()) {
    return AssertionFailure() << "has shape " << actual.shape() << ", not " << expected.shape();
  }
  if (expected.dtype() <= u64) return has_same_bits(actual, expected);
  const DType part = reference::part_type(actual.dtype());
  // A reference of lower precision is exact.
  if (reference::part_type(expected.dtype()) != f64) slack = 0;
  const Values got = actual.values();
  const Values wanted = expected.values();
  double largest = 1;
  for (const double value : wanted) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const double error = part <= u64 ? 0 : slack * largest * (part == f64 ? 1e-8 : 1);
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::isnan(got[i]) && std::isnan(wanted[i])) continue;
    if (got[i] >= reference::rounded(part, wanted[i] - error) &&
        got[i] <= reference::rounded(part, wanted[i] + error)) {
      continue;
    }
    return AssertionFailure() << "has " << got[i] << " at " << i << ", not " << wanted[i];
  }
  return testing::AssertionSuccess();
}

AssertionResult compare(const Tensors& actual, const Tensors& expected, const auto& is_alike) {
  if (actual.empty()) return AssertionFailure() << "there is no result";
  for (const auto& [name, array] : actual) {
    const AssertionResult result = is_alike(array, expected.at(name));
    if (!result) return AssertionFailure() << name << ": " << result.message();
  }
  return testing::AssertionSuccess();
}

/// "down" for "down.scales".
std::string owner_of(const std::string& name) {
  return name.substr(0, name.find('.'));
}

reference::Planes planes_of(const Arguments& a, const std::string& name) {
  Dims block = a.lists.at(name);
  const QuantFormat format = a.plane_formats.at(name);
  // Integers take only a group's size, and may do without. 4-bit floats take nothing.
  const bool has_groups = format == QuantFormat::int4 || format == QuantFormat::int8;
  if (format != QuantFormat::fp8)
    block = has_groups && block.size() > 1 ? Dims{1, block[1]} : Dims{};
  while (format == QuantFormat::fp8 && block.size() < 2) block.push_back(1);
  return {.format = format,
          .codes = a[name],
          .scales = a[name + ".scales"],
          .zeros = find(a.inputs, name + ".zeros"),
          .global_scale = find(a.inputs, name + ".global_scale"),
          .block = block};
}

}  // namespace

bool Arguments::lies_apart(const std::string& name) const {
  return !is_blocks(name) && plane_formats.contains(owner_of(name));
}

bool Operation::may_replace(const std::string& input) const {
  return std::ranges::count(replaceable, owner_of(input)) > 0;
}

Tensors Arguments::results() const {
  if (!plan) return outputs;
  return {{"indices", copy_of(plan->indices())},
          {"counts", copy_of(plan->counts())},
          {"offsets", copy_of(plan->offsets())}};
}

std::vector<Tensors::value_type*> Arguments::tensors() {
  std::vector<Tensors::value_type*> all;
  for (Tensors* some : {&inputs, &outputs}) {
    for (auto& tensor : *some) all.push_back(&tensor);
  }
  return all;
}

Arguments Arguments::copy() const {
  Arguments copy = *this;
  for (auto* tensor : copy.tensors()) tensor->second = copy_of(tensor->second);
  return copy;
}

Tensors Operation::operator()(Context& context, Arguments arguments) const {
  for (auto& [label, out] : arguments.outputs) out = Array(out.dtype(), out.shape());
  bind(arguments)(context);
  return arguments.results();
}

const std::vector<Operation>& all_operations() {
  static const std::vector<Operation> table = [] {
    std::vector<Operation> rows;
    for (const auto& part : {routing_operations(), matmul_operations(), linear_operations(),
                             layer_operations(), quantized_operations(), xla_operations()}) {
      rows.insert(rows.end(), part.begin(), part.end());
    }
    return rows;
  }();
  return table;
}

Weights weights_of(const Arguments& arguments, const std::string& name) {
  const Array& stacked = arguments[name];
  const bool is_list = find(arguments.numbers, "lists").value_or(0) != 0 && stacked.rank() > 0 &&
                       stacked.shape()[0] > 0;
  const auto list_of = [&](const auto& entry) {
    std::vector<decltype(entry(0))> matrices;
    matrices.reserve(stacked.shape()[0]);
    for (int64_t e = 0; e < stacked.shape()[0]; ++e) matrices.push_back(entry(e));
    return Weights(matrices);
  };
  if (!arguments.is_blocks(name)) {
    return is_list ? list_of([&](int64_t e) -> ConstTensor { return stacked.entry(e); }) : stacked;
  }
  const QuantizedTensor blocks = quantized_of(arguments, name);
  if (!is_list || blocks.data().shape() != stacked.shape() || stacked.rank() != 3) return blocks;
  return list_of([&](int64_t e) { return blocks[e]; });
}

QuantizedTensor quantized_of(const Arguments& arguments, const std::string& name) {
  if (arguments.plane_formats.contains(name)) return planes_of(arguments, name).tensor();
  return {arguments[name], arguments.number<QuantFormat>(name), arguments.lists.at(name)};
}

PackedWeightsOptions packing_options_of(const Arguments& arguments) {
  return {.precision = precision_of(arguments),
          .batch_invariant = find(arguments.numbers, "batch_dependent").value_or(0) == 0,
          .cache_slots = find(arguments.numbers, "cache_slots")};
}

GivenWeights::GivenWeights(const Arguments& arguments, const std::string& name)
    : weights_(weights_of(arguments, name)),
      needs_packing_(find(arguments.numbers, "packs").value_or(0) != 0),
      options_(packing_options_of(arguments)) {}

const Weights& GivenWeights::in(Context& context) {
  if (needs_packing_) weights_ = PackedWeights(context, weights_, options_);
  needs_packing_ = false;
  return weights_;
}

void add_quantized(Dice& dice, Arguments& arguments, const std::string& name, const Dims& shape) {
  const int64_t width = shape[shape.size() - 1];
  std::vector<reference::QuantizedKind> kinds = reference::quantized_kinds();
  std::erase_if(kinds, [&](const reference::QuantizedKind& kind) {
    return kind.width_from(width) != width || (shape.size() < 2 && !kind.block.empty());
  });
  const reference::QuantizedKind kind = dice.pick(kinds);
  if (kind.block.empty()) {
    arguments.inputs.emplace(name, dice.blocks(kind.format, shape));
    arguments.numbers[name] = static_cast<int64_t>(kind.format);
    arguments.lists[name] = shape;
    return;
  }
  const reference::Planes planes = dice.planes(kind, shape);
  arguments.inputs.insert({{name, planes.codes}, {name + ".scales", planes.scales}});
  if (planes.zeros) arguments.inputs.emplace(name + ".zeros", *planes.zeros);
  if (planes.global_scale) arguments.inputs.emplace(name + ".global_scale", *planes.global_scale);
  arguments.plane_formats[name] = kind.format;
  arguments.lists[name] = planes.block;
}

Array floats_of(const Arguments& arguments, const std::string& name) {
  if (!arguments.is_blocks(name)) return arguments[name];
  if (arguments.plane_formats.contains(name)) {
    return reference::dequantize(planes_of(arguments, name));
  }
  return reference::dequantize(arguments[name], arguments.number<QuantFormat>(name),
                               arguments.lists.at(name));
}

bool has_wild_blocks(const Arguments& arguments) {
  return std::ranges::any_of(arguments.lists, [&](const auto& blocks) {
    return !std::ranges::all_of(floats_of(arguments, blocks.first).values(),
                                [](double value) { return std::abs(value) < 100; });
  });
}

void want_gradients(Dice& dice, Arguments& a, std::initializer_list<std::string> weights) {
  const bool wants_all = dice.one_in(2);
  const bool packs = a.numbers.at("packs") != 0;
  for (const auto& [name, input] : a.inputs) {
    const bool is_quantized = a.is_blocks(name) || a.lies_apart(name);
    if (is_index(name) || is_quantized || (packs && std::ranges::count(weights, name) > 0))
      continue;
    // The last is always wanted, unless another is.
    if (wants_all || dice.one_in(2) || (name == "x" && a.outputs.empty())) {
      a.outputs.emplace("out." + name, Array(dice.pick(kFloats), input.shape()));
    }
  }
}

void poison_row(const Array& array, int64_t row) {
  const Array target = array.entry(row);
  copy_elements(Array(target.dtype(), target.shape()), target);
}

bool is_index(const std::string& input) {
  static const std::set<std::string> names{"expert_ids",  "indices",     "offsets",
                                           "lhs_indices", "rhs_indices", "index"};
  return names.contains(input);
}

Array copy_of(const ConstTensor& tensor) {
  Array copy(tensor.dtype(), tensor.shape());
  copy_elements(tensor, copy);
  return copy;
}

AssertionResult agree(const Tensors& actual, const Tensors& expected, double slack) {
  return compare(actual, expected,
                 [&](const Array& a, const Array& b) { return agrees(a, b, slack); });
}

AssertionResult have_same_bits(const Tensors& a, const Tensors& b) {
  return compare(a, b, has_same_bits);
}

std::ostream& operator<<(std::ostream& stream, const Arguments& arguments) {
  for (const Tensors* tensors : {&arguments.inputs, &arguments.outputs}) {
    for (const auto& [name, array] : *tensors) {
      stream << "\n  " << name << ": " << name_of(array.dtype()) << array.shape() << " by "
             << array.strides();
    }
  }
  const auto print = [&](const auto& options) {
    for (const auto& [name, value] : options) stream << "\n  " << name << " = " << value;
  };
  print(arguments.numbers);
  print(arguments.reals);
  print(arguments.lists);
  for (const auto& [name, format] : arguments.plane_formats) {
    stream << "\n  " << name << " is " << name_of(format);
  }
  return stream;
}

}  // namespace halmoe::test
