// The table of every operation. The tests in this folder know operations only through it.
#pragma once

#include <map>

#include "tests/promises/dice.h"

namespace halmoe::test {

/// By the names that error messages use.
using Tensors = std::map<std::string, Array>;

/// A call as plain data, so that a test can change any part of it.
struct Arguments {
  Tensors inputs;
  Tensors outputs;
  /// Integers, flags and enums; floats; and lists of axes.
  std::map<std::string, int64_t> numbers;
  std::map<std::string, float> reals;
  std::map<std::string, Dims> lists;
  /// Of the quantised inputs whose scales lie apart, in the inputs "<name>.scales" and so on.
  std::map<std::string, QuantFormat> plane_formats;
  /// What `plan` returned.
  std::optional<Plan> plan;

  [[nodiscard]] const Array& operator[](const std::string& input) const { return inputs.at(input); }
  [[nodiscard]] const Array& out() const { return outputs.at("out"); }
  template <class Value>
  [[nodiscard]] Value number(const std::string& name) const {
    return static_cast<Value>(numbers.at(name));
  }

  /// The outputs, and the fields of `plan`.
  [[nodiscard]] Tensors results() const;
  /// Whether a tensor is the bytes of a QuantizedTensor, whose rows must be contiguous. The format
  /// and the shape of blocks are the number and the list of the same name. With scales apart, that
  /// list is their block.
  [[nodiscard]] bool is_blocks(const std::string& name) const { return lists.contains(name); }
  /// Whether a tensor is scales, zeros or a global scale.
  [[nodiscard]] bool lies_apart(const std::string& name) const;
  /// The inputs and then the outputs.
  [[nodiscard]] std::vector<Tensors::value_type*> tensors();
  /// With contiguous copies of the tensors.
  [[nodiscard]] Arguments copy() const;
};

template <class Value>
std::optional<Value> find(const std::map<std::string, Value>& values, const std::string& name) {
  const auto found = values.find(name);
  return found == values.end() ? std::nullopt : std::optional(found->second);
}

inline std::optional<Precision> precision_of(const Arguments& arguments) {
  if (!arguments.numbers.contains("precision")) return std::nullopt;
  return arguments.number<Precision>("precision");
}

/// Allocates nothing itself.
using BoundCall = std::function<void(Context&)>;

struct Operation {
  std::string name;
  /// A valid call. Its tensors are contiguous, and its outputs poisoned.
  Arguments (*draw)(Dice&);
  /// Valid while the arguments are.
  BoundCall (*bind)(Arguments&);
  /// From the float64 references.
  Tensors (*expected)(const Arguments&);
  /// It only adds and multiplies, so whole numbers give exact float32 sums.
  bool is_polynomial = false;
  /// Inputs that an output may replace.
  std::vector<std::string> replaceable;

  /// Whether an input is one of those, or lies apart from one.
  [[nodiscard]] bool may_replace(const std::string& input) const;
  /// The results of a call on new outputs.
  Tensors operator()(Context& context, Arguments arguments) const;
};

const std::vector<Operation>& all_operations();

// The table's parts.
std::vector<Operation> routing_operations();
std::vector<Operation> matmul_operations();
std::vector<Operation> linear_operations();
std::vector<Operation> layer_operations();
std::vector<Operation> quantized_operations();
std::vector<Operation> xla_operations();

/// The input of this name, as one tensor or, if the number "lists" is set, as a list of matrices.
Weights weights_of(const Arguments& arguments, const std::string& name);

/// The value of the number "packs" under which a backward pass is that of an Experts.
inline constexpr int64_t kAsExperts = 2;

/// From the numbers "precision", "batch_dependent" and "cache_slots".
PackedWeightsOptions packing_options_of(const Arguments& arguments);

/// `weights_of`, which the first call makes a PackedWeights if the number "packs" is set.
class GivenWeights {
 public:
  GivenWeights(const Arguments& arguments, const std::string& name);
  const Weights& in(Context& context);

 private:
  Weights weights_;
  bool needs_packing_;
  PackedWeightsOptions options_;
};

/// In any format that the shape allows. Every shape of two axes or more allows fp8.
void add_quantized(Dice& dice, Arguments& arguments, const std::string& name, const Dims& shape);
QuantizedTensor quantized_of(const Arguments& arguments, const std::string& name);
/// An input as floats, even if it is blocks.
Array floats_of(const Arguments& arguments, const std::string& name);
/// Bytes that were not drawn as blocks may hold scales under which float32 overflows.
bool has_wild_blocks(const Arguments& arguments);

/// Adds outputs "out.<name>" for some of the float inputs. Those of `weights` get none if they are
/// quantised or packed.
void want_gradients(Dice& dice, Arguments& arguments, std::initializer_list<std::string> weights);

/// Fills a row with NaN, which must not reach any result.
void poison_row(const Array& array, int64_t row);

bool is_index(const std::string& input);
Array copy_of(const ConstTensor& tensor);

/// Each element is within one rounding to its dtype, plus `slack` for float32 arithmetic. Without
/// slack, it is the nearest value. NaN and infinity must match.
testing::AssertionResult agree(const Tensors& actual, const Tensors& expected, double slack = 1e-4);
testing::AssertionResult have_same_bits(const Tensors& a, const Tensors& b);

std::ostream& operator<<(std::ostream& stream, const Arguments& arguments);

}  // namespace halmoe::test
