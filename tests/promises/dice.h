// The choices that make a random call. A seed or a fuzzer's bytes decide them.
#pragma once

#include <span>

#include "tests/cpp/support.h"
#include "tests/reference/planes.h"

namespace halmoe::test {

enum class Scale : std::uint8_t {
  small,           ///< Around the widths of vectors and tiles, with one long axis at most.
  small_or_empty,  ///< The same, and some sizes are 0.
  large,           ///< Mostly enough work for several threads.
};

class Dice {
 public:
  /// `bytes` decide the choices while they last.
  Dice(Scale scale, std::uint64_t seed, std::span<const std::uint8_t> bytes = {})
      : scale_(scale), bytes_(bytes), random_(seed) {}

  int64_t below(int64_t count);
  bool one_in(int64_t count) { return below(count) == count - 1; }

  template <class Choices>
  auto pick(const Choices& choices) {
    return *std::next(choices.begin(), below(std::ssize(choices)));
  }
  int64_t pick(std::initializer_list<int64_t> choices) { return pick<decltype(choices)>(choices); }

  template <class Value>
  void shuffle(std::vector<Value>& values) {
    for (int64_t i = std::ssize(values); i > 1; --i) std::swap(values[i - 1], values[below(i)]);
  }

  /// Sizes: of experts or slots, of tokens, and of a row.
  int64_t few(int64_t most);
  int64_t rows();
  int64_t width();

  /// Floats lie within +-scale, and are never 0. Integers have any value.
  Array array(DType dtype, const Dims& shape, double scale = 1);
  /// Of any of the three floats.
  Array floats(const Dims& shape, double scale = 1) { return array(pick(kFloats), shape, scale); }

  Array blocks(QuantFormat format, const Dims& shape);
  reference::Planes planes(const reference::QuantizedKind& kind, const Dims& shape) {
    return reference::random_planes(random_, kind, shape);
  }

  /// `count` whole numbers in [begin, end).
  Values numbers(int64_t count, int64_t begin, int64_t end);
  /// Of any integer type that holds the values.
  Array indices(const Dims& shape, const Values& values);
  Array indices(const Dims& shape, int64_t begin, int64_t end);

 private:
  bool is_empty() { return scale_ == Scale::small_or_empty && one_in(8); }
  bool is_long();

  Scale scale_;
  std::span<const std::uint8_t> bytes_;
  Random random_;
  bool had_long_axis_ = false;
};

/// Whether an integer type has each of these values.
bool holds(DType dtype, const Values& values);

/// Stores the low bytes of `value`, in an array of any integer type.
void set_integer(const Array& array, int64_t position, int64_t value);

}  // namespace halmoe::test
