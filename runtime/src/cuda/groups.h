// Which expert each row goes to, and the forms of that which kernels take. Each form is made on the
// device when it is first asked for.
#pragma once

#include "runtime/src/cuda/sort.h"

namespace halmoe::internal::cuda {

class Groups {
 public:
  /// A row whose id is outside [0, experts) has no expert.
  static Groups of_ids(Queue& queue, Indices ids, int64_t experts) {
    return {queue, ids, experts, false};
  }
  /// Consecutive groups. Any `ends` give each row one group or none.
  static Groups of_ends(Queue& queue, Indices ends, int64_t rows);
  static Groups single(Queue& queue, int64_t rows);

  [[nodiscard]] Queue& queue() const { return queue_; }
  [[nodiscard]] int64_t rows() const { return std::ssize(expert_of_row_); }
  [[nodiscard]] int64_t experts() const { return experts_; }
  [[nodiscard]] Indices expert_of_row() const { return expert_of_row_; }

  /// These three need a row and an expert. The order is empty if the rows are in it already.
  const Sorted& sorted();
  /// (TileField, slot). The rows with no expert have tiles too, of the group `experts()`.
  const Matrix& tiles(int height);
  /// Position p holds row order(p) / uses of `rows`, times the weight of order(p) if there are any.
  Matrix in_order(const Matrix& rows, int64_t uses = 1, const std::optional<Matrix>& weights = {});

 private:
  Groups(Queue& queue, Indices expert_of_row, int64_t experts, bool is_in_order)
      : queue_(queue),
        expert_of_row_(expert_of_row),
        experts_(experts),
        is_in_order_(is_in_order) {}

  Queue& queue_;
  Indices expert_of_row_;
  int64_t experts_;
  bool is_in_order_;
  std::optional<Sorted> sorted_;
  Matrix tiles_;
  int tile_height_ = 0;
};

}  // namespace halmoe::internal::cuda
