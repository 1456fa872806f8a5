// quantize. A task takes one piece of a row through a dense float32 tile.

#include "kernels/quantize.h"

#include <atomic>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/largest_magnitude.h"
#include "layouts/block_layout.h"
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

  [[nodiscard]] Matrix row_of(const ConstTensor& tensor, int64_t piece) const {
    int64_t offset = 0;
    int64_t rest = piece / per_row_;
    for (int axis = tensor.rank() - 2; axis >= 0; --axis) {
      offset += rest % tensor.shape()[axis] * tensor.strides()[axis];
      rest /= tensor.shape()[axis];
    }
    return Matrix::of(tensor, offset).row(0);
  }

  const ConstTensor& floats_;
  const ConstTensor& blocks_;
  layouts::Format layout_;
  Range row_;
  int64_t per_row_;
  Matrix tiles_;
};

/// Past this, a block's scale would not fit float16.
float largest_value(QuantFormat format) {
  constexpr float kLargestHalf = 65504;
  if (format == QuantFormat::mxfp4) return std::numeric_limits<float>::max();
  return kLargestHalf * (format == QuantFormat::q4_0 ? 8.0f : 127.0f);
}

void check_values(const Call& call, const Pieces& pieces, const Dims& shape, QuantFormat format) {
  const Executor serial = call.executor().serial();
  const float limit = largest_value(format);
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

}  // namespace

void quantize(Call& call, const ConstTensor& w, QuantFormat format, const Tensor& out) {
  const Pieces pieces(call, w, out, format);
  check_values(call, pieces, w.shape(), format);

  const Executor serial = call.executor().serial();
  const layouts::Format layout = layouts::format_of(format);
  call.executor().parallel(pieces.count(), [&](int64_t piece, int worker) {
    const Matrix values = pieces.widened(serial, piece, worker);
    const Matrix blocks = pieces.tile(worker, pieces.blocks(piece));
    const int64_t count = values.columns / layout.block_values;
    launch(serial, kernels::quantize(serial.features(), format),
           Matrix::dense(values.data, DType::f32, count, layout.block_values).buffer(),
           Matrix::dense(blocks.data, DType::u8, count, layout.block_bytes).buffer());
    copy(serial, blocks, pieces.blocks(piece));
  });
}

}  // namespace halmoe::internal::cpu
