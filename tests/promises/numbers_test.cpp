// Rounding, special values, and the same bits however a call is run.

#include <cfenv>
#include <thread>

#include "tests/promises/suite.h"

namespace halmoe::test {
namespace {

HALMOE_SUITE_ON_EACH_OPERATION(Numbers, available_isas());

void change_values(const Array& array, const auto& change) {
  Values values = array.values();
  for (double& value : values) value = change(value);
  copy_elements(Array(array.dtype(), array.shape(), values), array);
}

TEST_P(Numbers, SumsAreFloat32AndRoundOnceToNearestEven) {
  for_each_call(Scale::small, 60, [&](Dice&, Arguments& a) {
    // Whole numbers make every float32 sum exact, and many a tie in half precision.
    for_each_real_input(a, [&](const std::string&, const Array& input) {
      if (operation.is_polynomial)
        change_values(input, [](double v) { return std::round(40 * v); });
    });
    const bool is_complex = a.inputs.begin()->second.dtype() >= c64;
    EXPECT_TRUE(gives_the_reference(operation, context, a,
                                    operation.is_polynomial && !is_complex ? 0 : 1e-5));
  });
}

TEST_P(Numbers, NaNAndInfinityPropagate) {
  for_each_call(Scale::small, 24, [&](Dice& dice, const Arguments& finite) {
    for_each_real_input(finite, [&](const std::string& name, const Array& input) {
      // The reference takes slopes by differences, which mean nothing at such a value.
      if (name == "pre_activations") return;
      Arguments a = finite.copy();
      // Gradients and blocks regroup their sums, which may turn an infinity into NaN.
      const bool regroups = operation.name.ends_with("backward") || a.is_blocks("gate_up") ||
                            a.is_blocks("up") || a.is_blocks("down") || a.is_blocks("w");
      const double special = dice.pick(Values{kNaN, kInfinity, -kInfinity});
      a[name].set(dice.below(input.size()), regroups ? kNaN : special);
      SCOPED_TRACE(name);
      const Outcome outcome = attempt(operation, context, a);
      EXPECT_TRUE(outcome.is_sound);
      // No block holds such a value.
      EXPECT_EQ(outcome.error.has_value(), operation.name == "quantize");
    });
  });
}

TEST_P(Numbers, BitsAreTheSameOnEveryRunAndAtEveryThreadCount) {
  int parallel_loops = 0;
  const auto backwards = [&](int count, const auto& task) {
    ++parallel_loops;
    while (count-- > 0) task(count);
  };
  for_each_call(Scale::large, 6, [&](Dice&, const Arguments& a) {
    const Tensors expected = operation(context, a);
    for (const ContextOptions& options : std::vector<ContextOptions>{
             {.num_threads = 1}, {.num_threads = 2}, {.num_threads = 7}, {64, backwards}}) {
      Context other = context_with(options);
      for (int run = 0; run < 2; ++run) {
        EXPECT_TRUE(have_same_bits(operation(other, a), expected)) << options.num_threads;
      }
    }
  });
  EXPECT_TRUE(parallel_loops > 0 || operation.name == "plan");
}

/// Runs every task on another thread, whose floating-point mode is the default but for `rounding`.
ParallelFor elsewhere(int rounding) {
  return [rounding](int count, const auto& task) {
    std::thread([&] {
      std::fesetenv(FE_DFL_ENV);
      std::fesetround(rounding);
      for (int i = 0; i < count; ++i) task(i);
    }).join();
  };
}

TEST_P(Numbers, BitsDoNotDependOnAnyThreadsRoundingModeOrTraps) {
  for_each_call(Scale::large, 2, [&](Dice&, const Arguments& a) {
    Context shared = context_with({2, elsewhere(FE_UPWARD)});
    const Tensors expected = operation(context, a);
    std::fesetround(FE_DOWNWARD);
    std::feclearexcept(FE_ALL_EXCEPT);  // A flag left by an earlier test would trap at once.
    feenableexcept(FE_ALL_EXCEPT);
    const Tensors actual = operation(shared, a);
    fedisableexcept(FE_ALL_EXCEPT);
    const volatile float one = 1;
    EXPECT_LT(one - 1e-20f, 1.0f) << "the caller's mode was not restored";
    std::fesetenv(FE_DFL_ENV);
    EXPECT_TRUE(have_same_bits(actual, expected));
  });
}

void flush_subnormals() {
  std::fenv_t environment;
  std::fegetenv(&environment);
#ifdef __x86_64__
  environment.__mxcsr |= 0x8040;
#else
  environment.__fpcr |= 1 << 24;
#endif
  std::fesetenv(&environment);
}

TEST_P(Numbers, EveryThreadFlushesSubnormalsIfTheCallerDoes) {
  for_each_call(Scale::large, 3, [&](Dice&, const Arguments& a) {
    bool is_first = true;
    for_each_real_input(a, [&](const std::string&, const Array& input) {
      if (std::exchange(is_first, false)) change_values(input, [](double v) { return v * 1e-38; });
    });
    Context alone = context_with({.num_threads = 1});
    Context shared = context_with({2, elsewhere(FE_TONEAREST)});
    flush_subnormals();
    EXPECT_TRUE(have_same_bits(operation(shared, a), operation(alone, a)));
    std::fesetenv(FE_DFL_ENV);
  });
}

}  // namespace
}  // namespace halmoe::test
