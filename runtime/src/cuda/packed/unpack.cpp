// Records back to the host, a bounded piece at a time.

#include <cstring>

#include "kernels/cuda_unpack_records.h"
#include "runtime/src/cuda/packed/weights.h"
#include "runtime/src/cuda/packed/widened.h"

namespace halmoe::internal::cuda {
namespace {

using layouts::Encoding;
using layouts::Number;
using layouts::cuda::kRecordColumns;
using layouts::cuda::kRecordDepth;

/// As float32, the values of a piece take about this much.
constexpr int64_t kPieceBytes = 32 << 20;

/// Rows of `from`, which is dense, go to those of `to`, which is on the host and may be narrower.
void to_host(const Queue& queue, const Matrix& from, RowChoice rows, const Matrix& to) {
  const int size = size_of(from.dtype);
  const bool is_direct = rows.step == 1 && to.columns == from.columns && to.column_stride == 1 &&
                         (to.rows == 1 || to.row_stride == to.columns);
  const std::size_t bytes = from.rows * from.columns * size;
  std::vector<std::byte> staged(is_direct ? 0 : bytes);
  queue.expect(queue.api().copy_to_host(is_direct ? to.data : staged.data(), from.data, bytes,
                                        queue.stream()),
               "unpack weights");
  queue.expect(queue.api().synchronize(queue.stream()), "unpack weights");
  if (is_direct) return;
  const int64_t run = to.column_stride == 1 ? to.columns : 1;
  for (int64_t row = 0; row < to.rows; ++row) {
    const std::byte* source = &staged[(rows.first + row * rows.step) * from.columns * size];
    for (int64_t column = 0; column < to.columns; column += run)
      std::memcpy(to.row(row).data + column * to.column_stride * size, source + column * size,
                  run * size);
  }
}

/// Whole slabs of one expert.
struct Piece {
  Packing packing;
  Buffer<3> records;  ///< On the device.
  Matrix column_factors;
  int64_t expert;
  Range columns;
  RowChoice choice;

  void write(const Queue& queue, const Matrix& from, const Tensor& out) const {
    const Matrix all = Matrix::of(out, offset_of_entry(out, out.rank() - 2, expert));
    to_host(queue, from, choice,
            all.row_block({columns.begin / choice.step, columns.end / choice.step}));
  }
};

void for_each_piece(Queue& queue, const PackedOnDevice& weights, const auto& take) {
  const RecordMatrices& all = weights.matrices;
  if (all.words().size() == 0) return;
  const int64_t slab_bytes = all.steps() * kRecordDepth * kRecordColumns * size_of(DType::f32);
  const int64_t size = std::max<int64_t>(kPieceBytes / slab_bytes, 1) * kRecordColumns;
  const auto take_expert = [&](int64_t expert) {
    Pages page = all.store->pages.page(expert).part(all.words());
    if (all.store->cache) page = fetch_all(queue, page);
    for (int64_t first = 0; first < all.columns; first += size) {
      const Range columns = Range{0, all.columns}.from(first, size);
      Pages slabs = page;
      slabs.data += 4 * first / kRecordColumns * all.layout().words();
      const Matrix factors = all.column_factors.empty()
                                 ? Matrix{}
                                 : all.column_factors.block({expert, expert + 1}, columns);
      queue.borrowing([&] {
        take(Piece{all.packing, all.records_in(slabs), factors, expert, columns, weights.rows});
      });
    }
  };
  for (int64_t expert = 0; expert < all.experts; ++expert)
    queue.borrowing([&] { take_expert(expert); });
}

std::optional<QuantFormat> format_apart(std::optional<Encoding> encoding) {
  if (encoding == Encoding::q8_0 || encoding == Encoding::int8) return QuantFormat::int8;
  if (encoding == Encoding::q4_0 || encoding == Encoding::int4) return QuantFormat::int4;
  for (const QuantFormat format : {QuantFormat::mxfp4, QuantFormat::nvfp4, QuantFormat::fp8}) {
    if (encoding == layouts::encoding_of(format)) return format;
  }
  return std::nullopt;
}

DType type_of(Number number) {
  if (number == Number::f32) return DType::f32;
  if (number == Number::f16) return DType::f16;
  return number == Number::bf16 ? DType::bf16 : DType::u8;
}

Buffer<2> as_bytes(const Matrix& dense) {
  return Matrix::dense(dense.data, DType::u8, dense.rows, dense.columns * size_of(dense.dtype))
      .buffer();
}

}  // namespace

std::optional<UnpackedLayout> unpacked_layout(const PackedState& state) {
  const PackedOnDevice& weights = PackedOnDevice::of(state);
  const layouts::cuda::RecordLayout& layout = weights.matrices.layout();
  const std::optional<QuantFormat> format = format_apart(layout.encoding);
  // A gate and an up may differ in their global scales.
  if (!format || (format == QuantFormat::nvfp4 && weights.is_paired)) return std::nullopt;
  const layouts::Factor scale = layout.has_groups() ? layouts::kGroupScale : layouts::kBlockScale;
  return UnpackedLayout{*format, type_of(layout.scales.numbers[scale]),
                        kRecordDepth / layout.groups_of(scale), layout.scales.has_zero_points};
}

void unpack(Call& call, const PackedState& state, const Tensor& out) {
  Queue queue(call);
  const PackedOnDevice& weights = PackedOnDevice::of(state);
  for_each_piece(queue, weights, [&](const Piece& piece) {
    const Matrix exact = scratch_matrix(queue, DType::f32, piece.columns.size(),
                                        weights.matrices.steps() * kRecordDepth);
    widen(queue, weights.matrices, piece.records, piece.column_factors, {exact});
    piece.write(queue,
                as_dense(queue, exact.column_block({0, weights.matrices.depth}), out.dtype()), out);
  });
}

void unpack(Call& call, const PackedState& state, const UnpackedPlanes& out) {
  Queue queue(call);
  for_each_piece(queue, PackedOnDevice::of(state), [&](const Piece& piece) {
    const auto rows_of = [&](const Tensor& plane) {
      return scratch_matrix(queue, plane.dtype(), piece.columns.size(),
                            plane.shape()[plane.rank() - 1]);
    };
    const Matrix codes = rows_of(out.codes);
    const Matrix scales = rows_of(out.scales);
    const Matrix zeros = out.zeros ? rows_of(*out.zeros) : scratch_matrix(queue, DType::u8, 1, 1);
    queue.launch(kernels::cuda_unpack_records(piece.packing), Buffer(piece.records),
                 as_bytes(codes), as_bytes(scales), as_bytes(zeros));
    piece.write(queue, codes, out.codes);
    piece.write(queue, scales, out.scales);
    if (out.zeros) piece.write(queue, zeros, *out.zeros);
    if (!out.global_scale || piece.columns.begin > 0) return;
    const Tensor& all = *out.global_scale;
    const auto* place =
        static_cast<const float*>(all.data()) + offset_of_entry(all, all.rank(), piece.expert);
    to_host(queue, piece.column_factors.column_block({piece.choice.first, piece.choice.first + 1}),
            {}, Matrix::dense(place, DType::f32, 1, 1));
  });
}

}  // namespace halmoe::internal::cuda
