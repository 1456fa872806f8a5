// Which expert each row goes to, and the forms of that which kernels take. Each form is made on the
// device when it is first asked for.
#pragma once

#include <map>

#include "runtime/src/cuda/sort.h"

namespace halmoe::internal::cuda {

/// Some experts: those whose places are the `slots` from `first_place` on.
struct Band {
  Indices places;  ///< By expert. If it is empty, an expert's place is its number.
  int64_t first_place, slots;
  bool has_rest;  ///< Whether the rows with no expert go with it.
};

/// An operand of a weight gradient. Position p of the sorted order is row order(p) / uses, or with
/// no `uses`, row p.
struct GroupedRows {
  Matrix rows;
  int64_t uses = 0;
};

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

  /// The rest need a row and an expert. The order is empty if the rows are in it already.
  const Sorted& sorted();
  [[nodiscard]] bool is_reordered() const { return !is_in_order_; }
  /// Kernels read it even if the rows are not reordered.
  Buffer<1> order_buffer() { return buffer_of(is_in_order_ ? expert_of_row_ : sorted().order); }
  /// (ListedField, tile), of nearly equal multiples of `granule` rows. The rows with no expert have
  /// tiles too, of the group `experts()`.
  const Matrix& tiles(int height, int granule);
  Matrix tiles_of(const Band& band, int height, int granule);
  /// For rows that are each `uses` of the groups' rows.
  GroupedRows grouped(const Matrix& rows, int64_t uses = 1);
  /// Position p holds row order(p) / uses of `rows`.
  Matrix in_order(const Matrix& rows, int64_t uses);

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
  std::map<int, Matrix> tiles_;  ///< By their height.
};

}  // namespace halmoe::internal::cuda
