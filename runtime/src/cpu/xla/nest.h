// Loop nests that step through several tensors at once.
#pragma once

#include <array>
#include <utility>

#include "runtime/src/core/arithmetic.h"

namespace halmoe::internal::xla {

/// An offset, or a stride, in each thing that a loop steps through.
struct Position {
  int64_t operand = 0;
  int64_t sequence = 0;
  int64_t index = 0;
  /// In the table of slots, if there is one.
  int64_t slot = 0;

  friend Position operator+(const Position& a, const Position& b) {
    return {a.operand + b.operand, a.sequence + b.sequence, a.index + b.index, a.slot + b.slot};
  }
  friend Position operator*(const Position& a, int64_t n) {
    return {a.operand * n, a.sequence * n, a.index * n, a.slot * n};
  }
  friend bool operator==(const Position&, const Position&) = default;
};

struct Loop {
  int64_t size = 1;
  Position step;
  /// No two of its iterations write one element, so cores may share them out.
  bool is_disjoint = false;
};

/// The outermost loop first.
class Nest {
 public:
  void push_back(const Loop& loop) { loops_[depth_++] = loop; }

  /// Removes a loop. An empty nest gives a loop of one iteration.
  Loop take(int level) {
    if (depth_ == 0) return {};
    std::rotate(begin() + level, begin() + level + 1, end());
    return loops_[--depth_];
  }

  [[nodiscard]] int depth() const { return depth_; }
  Loop& operator[](int level) { return loops_[level]; }
  const Loop& operator[](int level) const { return loops_[level]; }
  Loop* begin() { return loops_.data(); }
  Loop* end() { return loops_.data() + depth_; }
  [[nodiscard]] const Loop* begin() const { return loops_.data(); }
  [[nodiscard]] const Loop* end() const { return loops_.data() + depth_; }

  [[nodiscard]] int64_t iterations() const {
    int64_t count = 1;
    for (const Loop& loop : *this) count = saturating_product(count, loop.size);
    return count;
  }

  /// The same positions in the same order, from the fewest loops.
  [[nodiscard]] Nest merged() const {
    Nest fewer;
    for (const Loop& loop : *this) {
      if (loop.size == 1) continue;
      if (fewer.depth_ > 0 && fewer[fewer.depth_ - 1].step == loop.step * loop.size) {
        Loop& outer = fewer[fewer.depth_ - 1];
        outer = {.size = outer.size * loop.size, .step = loop.step};
      } else {
        fewer.push_back(loop);
      }
    }
    return fewer;
  }

  /// Calls `visit(position)` for each iteration. No loop may be empty.
  template <class Visit>
  void for_each(const Position& origin, const Visit& visit, int level = 0) const {
    if (level == depth_) return visit(origin);
    const Loop& loop = loops_[level];
    for (int64_t i = 0; i < loop.size; ++i) {
      if (level + 1 == depth_) {
        visit(origin + loop.step * i);
      } else {
        for_each(origin + loop.step * i, visit, level + 1);
      }
    }
  }

 private:
  std::array<Loop, kMaxRank> loops_;
  int depth_ = 0;
};

}  // namespace halmoe::internal::xla
