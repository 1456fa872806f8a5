// AMX on weights whose depth is contiguous, without packing them. Such weights are already what a
// tile wants on the left of a product, so the operands swap: the rows are packed into panels, and
// the sums come out transposed. That moves less than packing the weights would.

#include "kernels/matmul_amx_swapped.h"
#include "kernels/transpose_pairs.h"
#include "runtime/src/cpu/matmul/units/amx/tiles.h"

namespace halmoe::internal::cpu::amx {
namespace {

/// The columns whose sums are transposed at once.
constexpr int64_t kMostColumns = 2 * kColumnGranule;

/// What the path keeps in its notes. Padding rows hold anything, and their sums go unread.
struct Notes {
  int64_t rows;  ///< Padded to whole panels.
  Matrix spare;
  Matrix transposed_sums;
  PairPanels panels;

  Notes(const Matrix& x, const Matrix& notes)
      : rows(round_up(x.rows, kPairPanelWidth)),
        spare(Matrix::dense(notes.data, DType::f32, kWordSquareSide, kMostColumns)),
        transposed_sums(Matrix::dense(spare.row(spare.rows).data, DType::f32, kMostColumns, rows)),
        panels(transposed_sums.row(kMostColumns).data, x.columns, rows) {}
};
static_assert(2 * kMostColumns * 4 + kDepthBlockBytes <= kBlocking.note_rows * kRowNotes * 4);

/// Both sides are whole squares.
void transpose_squares(const Executor& serial, const Matrix& from, const Matrix& to) {
  if (from.empty()) return;
  launch(serial, kernels::transpose_pairs(serial.features(), 1),
         Buffer(from.data, DType::u16, {{2 * from.columns}, {from.rows, 2 * from.row_stride}}),
         Buffer(to.data, DType::u32, {{to.columns}, {to.rows, to.row_stride}}));
}

/// Moves sums to and from their transposed form. Rows short of a square pass through `spare`.
class Transposer {
 public:
  Transposer(const Executor& serial, const Notes& notes, const Matrix& sums)
      : serial_(serial),
        whole_{0, sums.rows / kWordSquareSide * kWordSquareSide},
        rest_{whole_.end, sums.rows},
        spare_(notes.spare.column_block({0, sums.columns})),
        transposed_(notes.transposed_sums.row_block({0, sums.columns})) {}

  [[nodiscard]] const Matrix& transposed() const { return transposed_; }

  void read(const Matrix& sums) const {
    transpose_squares(serial_, sums.row_block(whole_), transposed_.column_block(whole_));
    if (rest_.size() == 0) return;
    copy(serial_, sums.row_block(rest_), spare_.row_block({0, rest_.size()}));
    transpose_squares(serial_, spare_, last_square());
  }

  void write(const Matrix& sums) const {
    transpose_squares(serial_, transposed_.column_block(whole_), sums.row_block(whole_));
    if (rest_.size() == 0) return;
    transpose_squares(serial_, last_square(), spare_);
    copy(serial_, spare_.row_block({0, rest_.size()}), sums.row_block(rest_));
  }

 private:
  [[nodiscard]] Matrix last_square() const {
    return transposed_.column_block({whole_.end, whole_.end + kWordSquareSide});
  }

  const Executor& serial_;
  Range whole_;
  Range rest_;
  Matrix spare_;
  Matrix transposed_;
};

bool can_swap(Features /*features*/, const WeightView& view, int64_t /*rows*/) {
  if (view.matrix() == nullptr) return false;
  const Matrix& weights = *view.matrix();
  return weights.transposed().has_dense_rows() &&
         fits_kernel(kAmxTileSide * weights.column_stride) && weights.rows % kAmxTileDepth == 0 &&
         weights.columns % kAmxTileSide == 0;
}

void pack_rows(const Executor& serial, const WeightType& /*weights*/, const Matrix& x,
               const Matrix& notes) {
  const Notes mine(x, notes);
  mine.panels.pack(serial, x.row_block({0, mine.rows}).transposed());
}

void multiply_swapped(const Executor& serial, const Piece& piece, const WeightView& view) {
  alignas(kCacheLine) static constexpr std::array<float, kBlocking.row_block> kZeros{};
  const Notes notes(piece.x, piece.notes);
  const Range all{0, piece.sums.columns};
  for (int64_t first = 0; first < all.end; first += kMostColumns) {
    const Range columns = all.from(first, kMostColumns);
    const Piece part = piece.column_block(columns);
    const Transposer sums(serial, notes, part.sums);
    Piece swapped{view.as<Floats>().matrix.column_block(columns).transposed(), sums.transposed(),
                  sums.transposed()};
    if (piece.starts_at_zero) {
      swapped.start = Matrix::dense(kZeros.data(), DType::f32, columns.size(), notes.rows);
      swapped.start.row_stride = 0;
    } else {
      sums.read(part.start);
    }
    // Under many rows, each tile of weights fetches the one below it.
    const Upcoming runs = Upcoming::of(swapped.x);
    const int64_t lead = kAmxTileSide * runs.run_bytes;
    if (piece.x.rows <= kAmxTileSide) swapped.sums.columns = kAmxTileSide;
    launch_fetching(serial, kernels::matmul_amx_swapped(serial.features()), swapped, kAmxTileSide,
                    {0, kAmxTileSide, columns.size() / kAmxTileSide}, notes.panels.halves(), runs,
                    {lead, lead + (notes.rows > kMostStreamingRows ? runs.bytes() : 0)});
    sums.write(part.sums);
  }
}

}  // namespace

constexpr MatmulPath kOnFloatsInPlace{.name = kName,
                                      .needs = Features::amx,
                                      .serves = kBf16InPlace,
                                      .rounding = {.to_bfloat16 = true},
                                      .blocking = kBlocking,
                                      .stage = pack_rows,
                                      .can_read = can_swap,
                                      .multiply = multiply_swapped};

}  // namespace halmoe::internal::cpu::amx
