#include "runtime/src/cpu/unpack.h"

#include "kernels/unpack_codes.h"
#include "kernels/unpack_numbers.h"
#include "runtime/src/cpu/copy.h"

namespace halmoe::internal::cpu {
namespace {

using namespace layouts;

/// Calls `take(expert, rows, worker)` for each band of `height` rows of each N x K matrix.
void for_each_band(const Call& call, const Dims& shape, int64_t height, const auto& take) {
  if (element_count(shape) == 0) return;
  const Range rows{0, shape[shape.size() - 2]};
  const int64_t bands = divide_up(rows.end, height);
  call.executor().parallel((shape.size() == 3 ? shape[0] : 1) * bands,
                           [&](int64_t task, int worker) {
                             take(task / bands, rows.from(task % bands * height, height), worker);
                           });
}

Matrix rows_of(const Tensor& tensor, int64_t expert, Range rows) {
  return Matrix::of(tensor, offset_of_entry(tensor, tensor.rank() - 2, expert)).row_block(rows);
}

void write_numbers(const Executor& serial, Buffer<3> plane, Matrix out) {
  const DType type = size_of(out.dtype) == 2 ? DType::u16 : out.dtype;
  out.dtype = type == DType::i8 ? DType::u8 : type;
  launch(serial, kernels::unpack_numbers(serial.features(), type), plane, out.buffer());
}

}  // namespace

std::optional<UnpackedLayout> unpacked_layout(const PackedMatrices& w) {
  const WeightType type = w.type();
  if (!type.encoding) return std::nullopt;
  const Scales& scales = format_of(*type.encoding).scales;
  const auto layout = [&](QuantFormat format, DType scale_type) {
    return UnpackedLayout{format, scale_type,
                          scales.has(kGroupScale) ? scales.group_values : type.block_depth,
                          scales.has_zero_points};
  };
  switch (*type.encoding) {
    case Encoding::q8_0:
      return layout(QuantFormat::int8, DType::f16);
    case Encoding::int8:
      return layout(QuantFormat::int8, DType::f32);
    case Encoding::q4_0:
    case Encoding::int4_f16:
      return layout(QuantFormat::int4, DType::f16);
    case Encoding::int4_bf16:
      return layout(QuantFormat::int4, DType::bf16);
    case Encoding::int4:
      return layout(QuantFormat::int4, DType::f32);
    case Encoding::mxfp4:
      return layout(QuantFormat::mxfp4, DType::u8);
    case Encoding::nvfp4:
      return layout(QuantFormat::nvfp4, DType::u8);
    case Encoding::fp8:
      return layout(QuantFormat::fp8, DType::f32);
    default:
      return std::nullopt;
  }
}

void unpack(Call& call, const PackedMatrices& w, const Tensor& out) {
  const Executor serial = call.executor().serial();
  const Range all_depth{0, w.shape[w.shape.size() - 1]};
  const Matrix tiles = scratch_matrix(call, DType::f32, call.executor().threads(),
                                      int64_t{kLongestBlock} * kColumnGranule);
  for_each_band(call, w.shape, kColumnGranule, [&](int64_t expert, Range rows, int worker) {
    for (int64_t first = 0; first < all_depth.end; first += kLongestBlock) {
      const Range depth = all_depth.from(first, kLongestBlock);
      const Matrix tile =
          Matrix::dense(tiles.row(worker).data, DType::f32, depth.size(), kColumnGranule)
              .column_block({0, rows.size()});
      w.at(expert).block(depth, rows).widen(serial, tile);
      copy(serial, tile.transposed(), rows_of(out, expert, rows).column_block(depth));
    }
  });
}

void unpack(const Call& call, const PackedMatrices& w, const UnpackedLayout& layout,
            const UnpackedPlanes& out) {
  const Executor serial = call.executor().serial();
  const Encoding of_codes =
      format_of(layout.format).codes.bits == 8 ? encoding_of(layout.format) : Encoding::int4;
  const int64_t width = block_panel_width(registers_of(w.features));
  for_each_band(call, w.shape, width, [&](int64_t expert, Range rows, int /*worker*/) {
    const BlockPanels whole = w.at(expert).as<BlockPanels>();
    const Scales& scales = format_of(whole.encoding()).scales;
    const auto write = [&](Buffer<4> codes, Buffer<3> group_scale, Buffer<3> block_scale,
                           Buffer<3> group_zero, Buffer<3> block_zero, int /*block_shift*/) {
      Matrix bytes = rows_of(out.codes, expert, rows);
      bytes.dtype = DType::u8;
      launch(serial, kernels::unpack_codes(serial.features(), of_codes), codes, bytes.buffer());
      write_numbers(serial, scales.has(kGroupScale) ? group_scale : block_scale,
                    rows_of(out.scales, expert, rows));
      if (out.zeros) {
        write_numbers(serial, scales.has(kGroupOffset) ? group_zero : block_zero,
                      rows_of(*out.zeros, expert, rows));
      }
      if (out.global_scale && rows.begin == 0) {
        const Tensor& all = *out.global_scale;
        const auto* place =
            static_cast<const float*>(all.data()) + offset_of_entry(all, all.rank(), expert);
        write_numbers(serial, block_scale, Matrix::dense(place, DType::f32, 1, 1));
      }
    };
    whole.block({0, whole.depth()}, rows).with_arguments(write);
  });
}

}  // namespace halmoe::internal::cpu
