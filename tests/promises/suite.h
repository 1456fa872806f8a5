// The fixture that runs a test on every operation.
#pragma once

#include "tests/promises/placement.h"
#include "tests/promises/verdict.h"

namespace halmoe::test {

class OnEachOperation : public testing::TestWithParam<std::tuple<std::size_t, Isa>> {
 public:
  static std::string name_of_test(const testing::TestParamInfo<ParamType>& info) {
    const auto& [row, isa] = info.param;
    return all_operations()[row].name + "_" + std::string(name_of(isa));
  }

 protected:
  [[nodiscard]] Context context_with(ContextOptions options) const {
    options.max_isa = isa;
    return Context(options);
  }

  /// Calls `test(dice, arguments)` for each of `count` seeds, until one fails.
  void for_each_call(Scale scale, int count,
                     const std::function<void(Dice&, Arguments&)>& test) const {
    for (int seed = 0; seed < count && !HasFailure(); ++seed) {
      Dice dice(scale, seed);
      Arguments arguments = operation.draw(dice);
      SCOPED_TRACE(testing::Message() << "seed " << seed << arguments);
      test(dice, arguments);
    }
  }

  const Operation& operation = all_operations()[std::get<0>(GetParam())];
  Isa isa = std::get<1>(GetParam());
  Context context = context_with({.num_threads = 3});
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define HALMOE_SUITE_ON_EACH_OPERATION(Suite, isas)                             \
  using Suite = OnEachOperation;                                                \
  INSTANTIATE_TEST_SUITE_P(                                                     \
      , Suite,                                                                  \
      testing::Combine(testing::Range(std::size_t{0}, all_operations().size()), \
                       testing::ValuesIn(isas)),                                \
      OnEachOperation::name_of_test)
// NOLINTEND(bugprone-macro-parentheses)

/// For tests of the wrapper alone.
inline std::vector<Isa> best_isa() {
  return {available_isas().back()};
}

/// Calls `change(name, array)` for each input that holds real numbers.
void for_each_real_input(const Arguments& arguments, const auto& change) {
  for (const auto& [name, array] : arguments.inputs) {
    if (array.dtype() >= f16 && array.dtype() <= f64 && array.size() > 0) change(name, array);
  }
}

}  // namespace halmoe::test
