// Bad input is named, and found before anything is written.

#include "tests/promises/suite.h"

namespace halmoe::test {
namespace {

HALMOE_SUITE_ON_EACH_OPERATION(Errors, best_isa());

testing::AssertionResult is_refusal(const Outcome& outcome, std::optional<ErrorKind> kind,
                                    const std::vector<std::string>& texts) {
  if (!outcome.error) return testing::AssertionFailure() << "nothing was thrown";
  const std::string message = outcome.error->what();
  const auto is_there = [&](const std::string& text) {
    return message.find(text) != std::string::npos;
  };
  if (kind.value_or(outcome.error->kind()) != outcome.error->kind() ||
      !std::ranges::all_of(texts, is_there)) {
    return testing::AssertionFailure()
           << "got kind " << static_cast<int>(outcome.error->kind()) << ": " << message;
  }
  return outcome.is_sound;
}

/// A QuantizedTensor checks its own arguments.
std::string name_in_errors(const Arguments& a, const std::string& name) {
  if (a.lies_apart(name)) return name.substr(name.find('.') + 1);
  const std::optional<QuantFormat> format = find(a.plane_formats, name);
  if (format) return format == QuantFormat::fp8 ? "values" : "codes";
  return a.is_blocks(name) ? "data" : name;
}

TEST_P(Errors, EveryIntegerTypeIndexesAlike) {
  for_each_call(Scale::small, 20, [&](Dice&, Arguments& a) {
    const Tensors expected = operation(context, a);
    for (const DType dtype : kIntegers) {
      for (auto& [name, input] : a.inputs) {
        if (is_index(name) && holds(dtype, input.values()))
          input = {dtype, input.shape(), input.values()};
      }
      EXPECT_TRUE(have_same_bits(operation(context, a), expected)) << name_of(dtype);
    }
  });
}

TEST_P(Errors, IndicesAreJudgedAtTheirFullWidth) {
  // Cut to fewer bits, or read with the other sign, each would be 0 or -1.
  const std::vector<std::pair<DType, int64_t>> bad{
      {i8, -2},         {u8, 255},        {u16, 65535},     {i32, 1 << 16}, {u32, UINT32_MAX},
      {i64, 1LL << 32}, {i64, INT64_MIN}, {u64, INT64_MIN}, {u64, -1}};
  for_each_call(Scale::small, 12, [&](Dice&, Arguments& good) {
    if (good.numbers.contains("out_of_bounds")) good.numbers["out_of_bounds"] = 3;
    for (const auto& [name, input] : good.inputs) {
      if (!is_index(name) || input.size() == 0) continue;
      for (const auto& [dtype, value] : bad) {
        const auto is_long = [](int64_t size) { return size >= 255; };
        const auto has_long_axis = [&](auto* t) {
          return std::ranges::any_of(t->second.shape(), is_long);
        };
        if (dtype == u8 && std::ranges::any_of(good.tensors(), has_long_axis)) continue;
        // In row-major order, the bad index comes first.
        Arguments a = good.copy();
        set_integer(a.inputs.at(name) = Array::filled(dtype, input.shape(), 0), 0, value);
        const std::string text =
            dtype == u64 ? std::to_string(static_cast<uint64_t>(value)) : std::to_string(value);
        EXPECT_TRUE(is_refusal(attempt(operation, context, a), ErrorKind::index,
                               {name + "[", "] is " + text + ", but "}));
      }
    }
  });
}

TEST_P(Errors, TheLastIndexIsCheckedBeforeAnythingIsWritten) {
  for_each_call(Scale::large, 2, [&](Dice&, Arguments& good) {
    if (good.numbers.contains("out_of_bounds")) good.numbers["out_of_bounds"] = 3;
    for (const auto& [name, input] : good.inputs) {
      if (!is_index(name) || input.size() == 0) continue;
      Arguments a = good;
      (a.inputs.at(name) = {i32, input.shape(), input.values()}).set(input.size() - 1, 1e9);
      EXPECT_TRUE(is_refusal(attempt(operation, context, a), ErrorKind::index, {name + "["}));
    }
  });
}

TEST_P(Errors, AWrongDtypeIsNamed) {
  for_each_call(Scale::small, 10, [&](Dice&, Arguments& a) {
    for (auto* tensor : a.tensors()) {
      auto& [name, array] = *tensor;
      const DType wrong = array.dtype() == boolean ? i8 : boolean;
      const Tensor view(array.data(), wrong, array.shape());
      // xla_gather takes every dtype, so there it is `out` that does not fit.
      const bool is_free = operation.name == "xla_gather" && name == "src";
      EXPECT_TRUE(
          is_refusal(attempt_with(operation, context, a, array, view), ErrorKind::type,
                     {is_free ? "out" : name_in_errors(a, name), std::string(name_of(wrong))}))
          << name;
    }
  });
}

TEST_P(Errors, AWrongShapeIsNamedAndTheNextCallWorks) {
  for_each_call(Scale::small, 10, [&](Dice&, Arguments& a) {
    for (auto& [name, out] : a.outputs) {
      Dims shape = out.shape();
      shape.push_back(0);
      EXPECT_TRUE(is_refusal(
          attempt_with(operation, context, a, out, {nullptr, out.dtype(), shape}), ErrorKind::value,
          {name + " has shape " + (std::ostringstream() << shape).str(), ", but ",
           (std::ostringstream() << out.shape()).str()}));
    }
    EXPECT_TRUE(gives_the_reference(operation, context, a));
  });
}

TEST_P(Errors, UnsoundViewsAndSizesPastTheLimitsAreRefusedBeforeAnyAllocation) {
  int allocations = 0;
  Context counted =
      context_with({.allocator = {[&](std::size_t bytes, std::size_t) {
                                    ++allocations;
                                    return std::aligned_alloc(64, (bytes + 63) / 64 * 64);
                                  },
                                  [](void* block, std::size_t) { std::free(block); }}});
  for_each_call(Scale::small, 3, [&](Dice&, Arguments& a) {
    for (auto* tensor : a.tensors()) {
      auto& [name, array] = *tensor;
      // An Experts allocates when it packs, before it sees a batch.
      const bool packs_first = operation.name == "Experts" && !operation.may_replace(name);
      for (const Tensor& view : unsound_views(operation, name, array)) {
        allocations = 0;
        EXPECT_TRUE(is_refusal(attempt_with(operation, counted, a, array, view), std::nullopt,
                               {name_in_errors(a, name)}))
            << name << view.shape() << view.strides();
        EXPECT_TRUE(allocations == 0 || packs_first) << name << view.shape() << view.strides();
      }
    }
  });
}

TEST_P(Errors, AnOutputThatOverlapsAnythingIsRefused) {
  for_each_call(Scale::small, 10, [&](Dice&, Arguments& a) {
    for (auto& [name, out] : a.outputs) {
      if (out.size() < 2) continue;
      const Tensor folded(out.data(), out.dtype(), out.shape(), std::vector(out.rank(), 0));
      EXPECT_TRUE(is_refusal(attempt_with(operation, context, a, out, folded), ErrorKind::value,
                             {name + " overlaps itself"}));
      for (const auto* other : a.tensors()) {
        const auto& [other_name, array] = *other;
        const bool is_packed = operation.name == "Experts" && operation.may_replace(other_name);
        if (&array == &out || array.size() == 0 || is_packed) continue;
        // Its last element is the other's first.
        const auto start =
            reinterpret_cast<uintptr_t>(array.data()) - (out.size() - 1) * size_of(out.dtype());
        // NOLINTNEXTLINE(performance-no-int-to-ptr): it starts outside any object.
        const Tensor view(reinterpret_cast<void*>(start), out.dtype(), out.shape());
        EXPECT_TRUE(is_refusal(attempt_with(operation, context, a, out, view), ErrorKind::value,
                               {name, " overlaps "}))
            << other_name;
      }
    }
    EXPECT_TRUE(gives_the_reference(operation, context, a));
  });
}

}  // namespace
}  // namespace halmoe::test
