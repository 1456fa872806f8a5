#include "runtime/src/core/overlap.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <span>

#include "runtime/src/core/arithmetic.h"

namespace halmoe::internal {
namespace {

/// `step` times any whole number in [0, count].
struct Term {
  int64_t step;
  int64_t count;
};

/// Terms with distinct steps, the largest first.
class Terms {
 public:
  void add(Term term) {
    if (term.step == 0 || term.count == 0) return;
    int place = 0;
    while (place < size_ && terms_[place].step > term.step) ++place;
    if (place < size_ && terms_[place].step == term.step) {
      terms_[place].count += term.count;
      return;
    }
    for (int later = size_++; later > place; --later) terms_[later] = terms_[later - 1];
    terms_[place] = term;
  }

  [[nodiscard]] std::span<const Term> all() const { return std::span(terms_).first(size_); }

 private:
  std::array<Term, 2 * kMaxRank> terms_;
  int size_ = 0;
};

int64_t reach_of(std::span<const Term> terms) {
  int64_t reach = 0;
  for (const Term& term : terms) reach += term.step * term.count;
  return reach;
}

/// Whether some sum of the terms lies in [low, high]. Says yes once `effort` runs out.
bool may_sum_to(std::span<const Term> terms, int64_t low, int64_t high, int& effort) {
  if (high < 0 || low > reach_of(terms)) return false;
  if (low <= 0) return true;
  int64_t divisor = terms[0].step;
  for (const Term& term : terms) divisor = std::gcd(divisor, term.step);
  if (round_up(low, divisor) > high) return false;

  const auto [step, count] = terms[0];
  const std::span<const Term> rest = terms.subspan(1);
  const int64_t first = divide_up(std::max<int64_t>(low - reach_of(rest), 0), step);
  for (int64_t n = first; n <= std::min(count, high / step); ++n) {
    --effort;
    if (effort < 0 || may_sum_to(rest, low - n * step, high - n * step, effort)) return true;
  }
  return false;
}

constexpr int kEffort = 1 << 20;

/// An axis's term, in bytes.
Term term_of(const ConstTensor& tensor, int axis) {
  const int64_t count = tensor.shape()[axis] - 1;
  return {count == 0 ? 0 : std::abs(tensor.strides()[axis]) * size_of(tensor.dtype()), count};
}

/// The addresses of a tensor's lowest and highest elements.
struct Bounds {
  int64_t lowest;
  int64_t highest;

  explicit Bounds(const ConstTensor& tensor)
      : lowest(reinterpret_cast<std::intptr_t>(tensor.data())), highest(lowest) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const auto [step, count] = term_of(tensor, axis);
      (tensor.strides()[axis] < 0 ? lowest : highest) +=
          (tensor.strides()[axis] < 0 ? -step : step) * count;
    }
  }
};

}  // namespace

bool may_overlap(const ConstTensor& a, const ConstTensor& b) {
  if (element_count(a.shape()) == 0 || element_count(b.shape()) == 0) return false;
  const Bounds of_a(a);
  const Bounds of_b(b);
  const int a_bytes = size_of(a.dtype());
  const int b_bytes = size_of(b.dtype());
  if (of_a.highest + a_bytes <= of_b.lowest || of_b.highest + b_bytes <= of_a.lowest) return false;

  // Walk up from a's lowest element and down from b's highest: do they meet?
  Terms terms;
  for (int axis = 0; axis < a.rank(); ++axis) terms.add(term_of(a, axis));
  for (int axis = 0; axis < b.rank(); ++axis) terms.add(term_of(b, axis));
  const int64_t distance = of_b.highest - of_a.lowest;
  int effort = kEffort;
  return may_sum_to(terms.all(), distance - (a_bytes - 1), distance + (b_bytes - 1), effort);
}

bool may_overlap_itself(const ConstTensor& tensor) {
  if (element_count(tensor.shape()) == 0) return false;
  // Two elements meet if a step up one axis is undone by steps either way on the later axes.
  int effort = kEffort;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const Term first = term_of(tensor, axis);
    if (first.count == 0) continue;
    Terms terms;
    terms.add({first.step, first.count - 1});
    int64_t target = -first.step;
    for (int later = axis + 1; later < tensor.rank(); ++later) {
      const Term term = term_of(tensor, later);
      terms.add({term.step, 2 * term.count});
      target += term.step * term.count;
    }
    if (may_sum_to(terms.all(), target, target, effort)) return true;
  }
  return false;
}

}  // namespace halmoe::internal
