// What the C++ tests share.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>

#include "tests/reference/array.h"

namespace halmoe::test {

using reference::Array;
using reference::copy_elements;
using reference::Random;
using std::int64_t;
using Values = std::vector<double>;
using enum DType;

inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr std::array kFloats{f32, f16, bf16};
inline constexpr std::array kIntegers{i8, i16, i32, i64, u8, u16, u32, u64};
#ifdef __aarch64__
inline constexpr std::string_view kArchitecture = "arm";
#else
inline constexpr std::string_view kArchitecture = "x86";
#endif

inline std::vector<Isa> isas_of_architecture() {
  std::vector<Isa> isas;
#define HALMOE_TARGET(name, c_name, architecture, ...) \
  if (kArchitecture == #architecture) isas.push_back(Isa::name);
#include "layouts/targets.def"
#undef HALMOE_TARGET
  return isas;
}

/// A fixture whose tests run on each instruction set, with three threads.
class OnEachIsa : public testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    if (std::ranges::count(available_isas(), GetParam()) == 0) {
      GTEST_SKIP() << "this build or this machine has no " << name_of(GetParam());
    }
    context = context_with(3);
  }

  static Context context_with(int threads) {
    return Context({.num_threads = threads, .max_isa = GetParam()});
  }

  Context context;
  Random random{20261225};
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define HALMOE_SUITE_ON_EACH_ISA(Suite) HALMOE_SUITE_ON_EACH_ISA_OF(Suite, OnEachIsa)
#define HALMOE_SUITE_ON_EACH_ISA_OF(Suite, Fixture)                            \
  using Suite = Fixture;                                                       \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(isas_of_architecture()), \
                           [](const auto& info) { return std::string(name_of(info.param)); })
// NOLINTEND(bugprone-macro-parentheses)

inline bool has_bfloat16_unit(Isa isa) {
  return isa == Isa::avx512_bf16 || isa == Isa::amx;
}

/// Whether the layer may round its activations to bfloat16 here.
inline bool may_round(const Context& context, DType x, std::optional<Precision> precision) {
  return has_bfloat16_unit(context.isa()) &&
         (precision ? precision != Precision::float32 : x == bf16);
}

/// What that can add to one element, as a share of the largest.
inline constexpr double kRoundingSlack = 1e-2;

/// Each element is within one rounding to `actual`'s dtype, plus `slack` times the largest
/// expected magnitude for float32 arithmetic. NaN and infinity must match.
testing::AssertionResult is_close(const Array& actual, const Array& expected, double slack = 2e-6);

testing::AssertionResult has_same_bits(const Array& a, const Array& b);

/// Whether every byte is still what a new Array holds.
bool is_untouched(const Array& out);

/// `run` throws an Error of this kind, whose message holds `text`.
testing::AssertionResult fails(ErrorKind kind, std::string_view text,
                               const std::function<void()>& run);

enum class Layout : std::uint8_t { contiguous, padded, transposed, every_other, reversed };
inline constexpr std::array kLayouts{Layout::contiguous, Layout::padded, Layout::transposed,
                                     Layout::every_other, Layout::reversed};

/// The same values with other strides on the last two axes, cut from poisoned storage.
Array in_layout(const Array& source, Layout layout);

/// Zeroed address space that takes memory only where it is written.
class LazyMemory {
 public:
  explicit LazyMemory(int64_t bytes);
  LazyMemory(const LazyMemory&) = delete;
  LazyMemory& operator=(const LazyMemory&) = delete;
  ~LazyMemory();

  [[nodiscard]] void* data() const { return data_; }

 private:
  void* data_;
  int64_t bytes_;
};

}  // namespace halmoe::test
