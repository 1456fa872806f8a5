// The ways to multiply staged rows by a block of weights, on one core.
#pragma once

#include "runtime/src/cpu/matmul/block_panels.h"
#include "runtime/src/cpu/matmul/panels.h"

namespace halmoe::internal::cpu {

/// What the weights need of the rows. Float weights take them as they are.
struct RowForm {
  std::optional<QuantFormat> format;
  bool is_int8 = false;

  friend bool operator==(const RowForm&, const RowForm&) = default;
};

/// sums = start + x * weights. `start` may be `sums`; both have room for whole column granules.
struct Piece {
  Matrix x;
  Matrix start;
  Matrix sums;
  Matrix notes;  ///< kRowNotes for each row, which only quantised weights use.
  RowForm form;
  Upcoming upcoming;  ///< The first weight tile of the next piece.
};

/// What a piece reads first.
Upcoming first_tile(const Panels& weights);
Upcoming first_tile(const Matrix& weights, int64_t rows);

/// Puts staged rows into their form: it writes `notes`, and may change `x`.
void prepare_rows(const Executor& serial, RowForm form, const Matrix& x, const Matrix& notes);

/// The rows of `x` are kStagedRowBytes apart.
void multiply_packed(const Executor& serial, const Piece& piece, const Panels& weights);
void multiply_packed(const Executor& serial, const Piece& piece, const BlockPanels& weights);

/// Packs a weight tile at a time into `memory`, within kTileBudget. The rows of `x` are
/// kStagedRowBytes apart.
void pack_and_multiply(const Executor& serial, const Piece& piece, const Matrix& weights,
                       std::byte* memory);
void pack_and_multiply(const Executor& serial, const Piece& piece, const Blocks& weights,
                       std::byte* memory);

/// Whether `multiply_in_place` takes so many rows on this matrix, and so on every block of it in
/// whole granules.
bool can_read_in_place(const Matrix& weights, int64_t rows);

void multiply_in_place(const Executor& serial, const Piece& piece, const Matrix& weights);

}  // namespace halmoe::internal::cpu
