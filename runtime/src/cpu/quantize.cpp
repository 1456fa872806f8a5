// quantize. A task takes one piece of a row, or one FP8 block, through a dense float32 tile.

#include "kernels/quantize.h"

#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/largest_magnitude.h"
#include "kernels/quantize_by_search.h"
#include "kernels/quantize_fp8.h"
#include "layouts/block_layout.h"
#include "layouts/search_step.h"
#include "layouts/tile_budget.h"
#include "runtime/src/core/indices.h"
#include "runtime/src/cpu/copy.h"
#include "runtime/src/cpu/quantize.h"

namespace halmoe::internal::cpu {
namespace {

/// Cuts floats, and the blocks that stand for them, into the same pieces.
class Pieces {
 public:
  Pieces(Call& call, const ConstTensor& floats, const ConstTensor& blocks, QuantFormat format)
      : floats_(floats),
        blocks_(blocks),
        layout_(layouts::format_of(format)),
        row_{0, floats.shape()[floats.rank() - 1]},
        per_row_(divide_up(row_.end, kValues)),
        tiles_(scratch_matrix(call, DType::f32, int64_t{2} * call.executor().threads(), kValues)) {}

  [[nodiscard]] int64_t count() const {
    return per_row_ == 0 ? 0 : element_count(floats_.shape()) / row_.end * per_row_;
  }
  [[nodiscard]] Range values(int64_t piece) const {
    return row_.from(piece % per_row_ * kValues, kValues);
  }
  [[nodiscard]] int64_t position(int64_t piece) const {
    return piece / per_row_ * row_.end + values(piece).begin;
  }
  [[nodiscard]] Matrix floats(int64_t piece) const {
    return row_of(floats_, piece).column_block(values(piece));
  }
  [[nodiscard]] Matrix blocks(int64_t piece) const {
    const Range range = values(piece);
    return row_of(blocks_, piece)
        .column_block({range.begin / layout_.block_values * layout_.block_bytes,
                       range.end / layout_.block_values * layout_.block_bytes});
  }
  /// A worker's own dense row, as long as `like`, of float32 or of bytes.
  [[nodiscard]] Matrix tile(int worker, const Matrix& like) const {
    const bool is_bytes = like.dtype == DType::u8;
    return Matrix::dense(tiles_.row(2 * worker + (is_bytes ? 1 : 0)).data,
                         is_bytes ? DType::u8 : DType::f32, 1, like.columns);
  }
  [[nodiscard]] Matrix widened(const Executor& serial, int64_t piece, int worker) const {
    const Matrix dense = tile(worker, floats(piece));
    copy(serial, floats(piece), dense);
    return dense;
  }

 private:
  static constexpr int64_t kValues = layouts::kColumnTileCap;
  static_assert(kValues % layouts::kSearchStepValues == 0, "a tile must have room for padding");

  [[nodiscard]] Matrix row_of(const ConstTensor& tensor, int64_t piece) const {
    const int64_t offset = offset_of_entry(tensor, tensor.rank() - 1, piece / per_row_);
    return Matrix::of(tensor, offset).row(0);
  }

  const ConstTensor& floats_;
  const ConstTensor& blocks_;
  layouts::Format layout_;
  Range row_;
  int64_t per_row_;
  Matrix tiles_;
};

struct Writer {
  QuantFormat format;
  float largest_value;  ///< Past this, a block's scale would not fit its type.
  bool searches = false;
};

const Writer* writer_of(QuantFormat format) {
  using enum QuantFormat;
  constexpr float kLargestHalf = 65504;
  constexpr float kLargestFloat = std::numeric_limits<float>::max();
  static constexpr auto kWriters = std::to_array<Writer>({{q8_0, kLargestHalf * 127},
                                                          {q4_0, kLargestHalf * 8},
                                                          {q5_0, kLargestHalf * 16, true},
                                                          {q4_k, kLargestHalf * 63, true},
                                                          {q5_k, kLargestHalf * 63, true},
                                                          {q6_k, kLargestHalf * 128 * 32, true},
                                                          {mxfp4, kLargestFloat},
                                                          {fp8, kLargestFloat}});
  const auto* const found = std::ranges::find(kWriters, format, &Writer::format);
  return found == kWriters.end() ? nullptr : found;
}

void check_values(const Call& call, const Pieces& pieces, const Dims& shape, QuantFormat format) {
  const Executor serial = call.executor().serial();
  const float limit = writer_of(format)->largest_value;
  std::atomic<int64_t> first_bad{pieces.count()};
  call.executor().parallel(pieces.count(), [&](int64_t piece, int worker) {
    const Matrix values = pieces.widened(serial, piece, worker);
    int32_t largest = 0;
    launch(serial, kernels::largest_magnitude(serial.features()), values.row_buffer(),
           Buffer(&largest, DType::i32, {{1}}));
    if (largest <= std::bit_cast<int32_t>(limit)) return;
    for (int64_t seen = first_bad; piece < seen && !first_bad.compare_exchange_weak(seen, piece);) {
    }
  });
  if (first_bad == pieces.count()) return;
  const Matrix values = pieces.widened(serial, first_bad, 0);
  const std::span<const float> all(reinterpret_cast<const float*>(values.data), values.columns);
  const auto bad = std::ranges::find_if_not(all, [&](float v) { return std::abs(v) <= limit; });
  call.check().fail(ErrorKind::value, "w",
                    coordinates_of(pieces.position(first_bad) + (bad - all.begin()), shape), " is ",
                    *bad, ", but ", name_of(format), " holds finite values within +-", limit);
}

/// Both are the starts of tiles, which the search may fill up to its next whole step.
void write_blocks(const Executor& serial, QuantFormat format, const Matrix& values,
                  const Matrix& blocks) {
  const layouts::Format& layout = layouts::format_of(format);
  const bool searches = writer_of(format)->searches;
  const int64_t length = round_up(values.columns, searches ? layouts::kSearchStepValues : 1);
  const int64_t count = length / layout.block_values;
  const Matrix out = Matrix::dense(blocks.data, DType::u8, count, layout.block_bytes);
  if (!searches) {
    return launch(serial, kernels::quantize(serial.features(), format),
                  Matrix::dense(values.data, DType::f32, count, layout.block_values).buffer(),
                  out.buffer());
  }
  const Matrix padded = Matrix::dense(values.data, DType::f32, 1, length);
  fill_with_zeros(serial, padded.column_block({values.columns, length}));
  launch(serial, kernels::quantize_by_search(serial.features(), format), padded.row_buffer(),
         out.buffer());
}

}  // namespace

bool is_written(QuantFormat format) {
  return writer_of(format) != nullptr;
}

void quantize(Call& call, const ConstTensor& w, QuantFormat format, const Tensor& out) {
  const Pieces pieces(call, w, out, format);
  check_values(call, pieces, w.shape(), format);

  const Executor serial = call.executor().serial();
  call.executor().parallel(pieces.count(), [&](int64_t piece, int worker) {
    const Matrix blocks = pieces.tile(worker, pieces.blocks(piece));
    write_blocks(serial, format, pieces.widened(serial, piece, worker), blocks);
    copy(serial, blocks, pieces.blocks(piece));
  });
}

void quantize_fp8(Call& call, const ConstTensor& w, const Tensor& out, const Tensor& scales) {
  check_values(call, Pieces(call, w, out, QuantFormat::fp8), w.shape(), QuantFormat::fp8);

  const Executor serial = call.executor().serial();
  const auto tiles_of = [&](DType dtype) {
    return scratch_matrix(call, dtype, call.executor().threads(), kFp8BlockSide * kFp8BlockSide);
  };
  const Matrix value_tiles = tiles_of(DType::f32);
  const Matrix code_tiles = tiles_of(DType::u8);
  const Matrix grid = Matrix::of(scales);
  call.executor().parallel(element_count(scales.shape()), [&](int64_t block, int worker) {
    const int64_t row = block / grid.columns % grid.rows;
    const int64_t column = block % grid.columns;
    const auto part_of = [&](const ConstTensor& tensor, int64_t side) {
      const int64_t index = block / grid.columns / grid.rows;
      const Matrix matrix = Matrix::of(tensor, offset_of_entry(tensor, tensor.rank() - 2, index));
      return matrix.block(Range{0, matrix.rows}.from(row * side, side),
                          Range{0, matrix.columns}.from(column * side, side));
    };
    const Matrix given = part_of(w, kFp8BlockSide);
    const Range all{0, given.rows * given.columns};
    const Matrix values = value_tiles.row(worker).column_block(all);
    const Matrix codes = code_tiles.row(worker).column_block(all);
    copy(serial, given, Matrix::dense(values.data, DType::f32, given.rows, given.columns));
    launch(serial, kernels::quantize_fp8(serial.features()), values.row_buffer(),
           codes.row_buffer(), Buffer(part_of(scales, 1).data, DType::f32, {{1}}));
    copy(serial, Matrix::dense(codes.data, DType::u8, given.rows, given.columns),
         part_of(out, kFp8BlockSide));
  });
}

}  // namespace halmoe::internal::cpu
