#include "tests/promises/dice.h"

#include <algorithm>

#include "tests/reference/quantized.h"

namespace halmoe::test {

int64_t Dice::below(int64_t count) {
  const std::size_t needed = count <= 256 ? 1 : 2;
  if (bytes_.size() < needed || count > 65536) return static_cast<int64_t>(random_() % count);
  const int64_t value = bytes_[0] + (needed == 2 ? 256 * bytes_[1] : 0);
  bytes_ = bytes_.subspan(needed);
  return value % count;
}

bool Dice::is_long() {
  return !had_long_axis_ && one_in(24) && !std::exchange(had_long_axis_, true);
}

int64_t Dice::few(int64_t most) {
  return is_empty() ? 0 : 1 + below(most);
}

int64_t Dice::rows() {
  if (scale_ == Scale::large) return 150 + below(450);
  if (is_long()) return 15 + below(300);
  return few(pick({4, 14}));
}

int64_t Dice::width() {
  if (scale_ == Scale::large) return one_in(2) ? 64 * (2 + below(3)) : 100 + below(200);
  if (is_long()) return pick({256, 1024, 2048, 4096}) + pick({-1, 0, 1, 16, 64});
  return one_in(2) ? few(20) : pick({16, 32, 48, 64}) + pick({-1, 0, 0, 1, 3});
}

Array Dice::array(DType dtype, const Dims& shape, double scale) {
  if (dtype <= u64) {
    Array array(dtype, shape);
    for (int64_t i = 0, count = array.size(); i < count; ++i) {
      set_integer(array, i, static_cast<int64_t>(dtype == boolean ? random_() % 2 : random_()));
    }
    return array;
  }
  // On a grid, so that no value falls on a kink of an activation.
  constexpr int64_t kSteps = 4096;
  const int64_t parts = reference::part_type(dtype) == dtype ? 1 : 2;
  Values values = numbers(parts * reference::count_of(shape), -kSteps, kSteps);
  for (double& value : values) value = (value + 0.5) / kSteps * scale;
  return {dtype, shape, values};
}

Array Dice::blocks(QuantFormat format, const Dims& shape) {
  return reference::random_blocks(random_, format, shape);
}

Values Dice::numbers(int64_t count, int64_t begin, int64_t end) {
  Values values(count);
  for (double& value : values) {
    value = static_cast<double>(begin + static_cast<int64_t>(random_() % (end - begin)));
  }
  return values;
}

Array Dice::indices(const Dims& shape, const Values& values) {
  const DType dtype = pick(kIntegers);
  return {holds(dtype, values) ? dtype : i32, shape, values};
}

Array Dice::indices(const Dims& shape, int64_t begin, int64_t end) {
  return indices(shape, numbers(reference::count_of(shape), begin, end));
}

bool holds(DType dtype, const Values& values) {
  const double count = std::ldexp(1, 8 * size_of(dtype));
  const double lowest = dtype <= i64 ? -count / 2 : 0;
  return std::ranges::all_of(values, [&](double v) { return v >= lowest && v < lowest + count; });
}

void set_integer(const Array& array, int64_t position, int64_t value) {
  std::memcpy(reference::address_of(array, position), &value, size_of(array.dtype()));
}

}  // namespace halmoe::test
