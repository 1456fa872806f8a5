#include "runtime/src/cpu/matmul/task.h"

#include <array>

#include "layouts/matmul_tasks.h"
#include "runtime/src/cpu/matmul/piece.h"

namespace halmoe::internal::cpu {
namespace {

using namespace layouts;

/// An odd number of cache lines, which keeps a tile's rows out of each other's cache sets.
int64_t padded_row_bytes(int64_t bytes) {
  return (divide_up(bytes, kCacheLine) | 1) * kCacheLine;
}

int64_t operand_depth(const Operand& operand) {
  return std::visit(
      []<class Layout>(const Layout& weights) {
        if constexpr (std::same_as<Layout, Matrix>) {
          return depth_of(weights);
        } else {
          return weights.depth();
        }
      },
      operand.weights);
}

RowForm form_for(const Operand& operand, const MatmulShape& shape) {
  std::optional<QuantFormat> format;
  if (const auto* blocks = std::get_if<Blocks>(&operand.weights)) format = blocks->format;
  if (const auto* packed = std::get_if<BlockPanels>(&operand.weights)) format = packed->format();
  return {format, shape.allows_int8_rows && format && layout_of(*format).takes_int8_rows()};
}

/// Writes the bias, or zeros, into `row`, and returns it as the start of every row of `sums`.
Matrix first_start(const Executor& serial, const Operand& operand, Range columns, Matrix row,
                   int64_t rows) {
  alignas(kCacheLine) static constexpr std::array<double, kColumnGranule> kZeros{};
  if (!operand.bias && row.columns <= kColumnGranule) {
    row = Matrix::dense(kZeros.data(), row.dtype, 1, row.columns);  // Spares a tiny call a kernel.
  } else {
    fill_with_zeros(serial, row.column_block({operand.bias ? columns.size() : 0, row.columns}));
  }
  if (operand.bias) {
    copy(serial, operand.bias->column_block(columns), row.column_block({0, columns.size()}));
  }
  row.rows = rows;
  row.row_stride = 0;
  return row;
}

/// Kernels write whole granules, and step over several rows in 32 bits.
bool can_hold_sums(const Matrix& out, DType sum_type) {
  return out.dtype == sum_type && out.columns % kColumnGranule == 0 && out.has_dense_rows() &&
         fits_kernel(out.rows * out.row_stride);
}

/// What to fetch ahead of a piece. Under one register tile, memory has no time to spare for that.
Upcoming first_tile_of(const Executor& serial, const Operand& operand, const Task& task,
                       Range depth) {
  const Registers registers = registers_of(serial.isa());
  const int64_t rows = task.rows.size();
  if (!registers.prefetches || rows <= registers.tile_rows() || depth.size() <= 0) return {};
  if (const auto* packed = std::get_if<Panels>(&operand.weights)) {
    return first_tile(packed->block(depth, task.columns));
  }
  const auto* matrix = std::get_if<Matrix>(&operand.weights);
  return matrix != nullptr ? first_tile(real_block(*matrix, depth, task.columns), rows)
                           : Upcoming{};
}

/// Weights that are not yet packed pass through `memory`.
void multiply_by_panels(const Executor& serial, const Piece& piece, const Operand& operand,
                        Range depth, Range columns, std::byte* memory) {
  if (const auto* packed = std::get_if<Panels>(&operand.weights)) {
    multiply_packed(serial, piece, packed->block(depth, columns));
  } else if (const auto* packed_blocks = std::get_if<BlockPanels>(&operand.weights)) {
    multiply_packed(serial, piece, packed_blocks->block(depth, columns));
  } else if (const auto* blocks = std::get_if<Blocks>(&operand.weights)) {
    pack_and_multiply(serial, piece, blocks->block(depth, columns), memory);
  } else {
    pack_and_multiply(serial, piece, real_block(std::get<Matrix>(operand.weights), depth, columns),
                      memory);
  }
}

}  // namespace

TaskMemory memory_for_tasks(const MatmulShape& shape) {
  const int bytes = size_of(shape.sum_type);
  const int64_t rows = std::min(shape.rows, kRowBlock);
  const int64_t row_bytes = round_up(shape.columns, kColumnGranule) * bytes;
  const auto long_rows = [&](int64_t count) {
    return count * padded_row_bytes(std::min(shape.depth * bytes, in_place_row_bytes(count)));
  };
  // One more row of sums holds the bias.
  const int64_t sum_rows = rows * shape.parts + 1;
  return {.staged_rows = std::max({rows * kStagedRowBytes, long_rows(kInPlaceRows),
                                   long_rows(kInPlacePasses * kInPlaceRows)}),
          .row_notes = rows * kRowNotes * size_of(DType::f32),
          .sums = std::min(sum_rows * row_bytes, kSumBytes) + sum_rows * kCacheLine,
          .panels = std::min<int64_t>(saturating_product(shape.depth, row_bytes), kTileBudget)};
}

void run_task(const Executor& serial, const GroupedMatmul& matmul, const MatmulShape& shape,
              const Task& task, const TaskMemory& sizes, std::byte* memory) {
  const auto& [group, rows, columns] = task;
  const int bytes = size_of(shape.sum_type);
  const int64_t height = rows.size();
  const int64_t width = round_up(columns.size(), kColumnGranule);
  const Matrix notes = Matrix::dense(memory + sizes.staged_rows, DType::f32, height, kRowNotes);
  const Matrix sum_rows{notes.data + sizes.row_notes, shape.sum_type, shape.parts * height + 1,
                        width, padded_row_bytes(width * bytes) / bytes};
  std::byte* const panels = sum_rows.data + sizes.sums;

  std::array<Operand, kMaxParts> operands;
  std::array<Matrix, kMaxParts> sums;
  bool is_in_place = true;
  int64_t granule = kDepthGranule;
  for (int part = 0; part < shape.parts; ++part) {
    operands[part] = matmul.operand(group, part);
    if (const auto format = form_for(operands[part], shape).format) {
      granule = std::max<int64_t>(granule, layout_of(*format).values);
    }
    sums[part] = sum_rows.block({part * height, (part + 1) * height}, {0, columns.size()});
    const Matrix* matrix = std::get_if<Matrix>(&operands[part].weights);
    is_in_place = is_in_place && matrix != nullptr && can_read_in_place(*matrix, height);
  }

  const std::optional<Matrix> out = matmul.destination(group, rows, columns);
  const bool is_direct = out && can_hold_sums(*out, shape.sum_type);
  if (is_direct) sums[0] = *out;

  const Range all_depth{0, operand_depth(operands[0])};
  const int64_t limit = (is_in_place ? in_place_row_bytes(height) : kDepthBlockBytes) / bytes;
  const int64_t step = even_piece(all_depth.size(), limit, granule);
  // With no depth there is still one pass, which writes the bias or zeros.
  for (int64_t first = 0; first == 0 || first < all_depth.end; first += step) {
    const Range depth = all_depth.from(first, step);
    const int64_t stride = is_in_place ? padded_row_bytes(depth.size() * bytes) : kStagedRowBytes;
    const Matrix x{memory, shape.sum_type, height, depth.size(), stride / bytes};
    for (int part = 0; part < shape.parts; ++part) {
      const Operand& operand = operands[part];
      const RowForm form = form_for(operand, shape);
      if (part == 0 || form != form_for(operands[0], shape)) {
        matmul.load(serial, group, rows, depth, x);
        prepare_rows(serial, form, x, notes);
      }
      Piece piece{.x = x,
                  .start = first > 0 ? sums[part]
                                     : first_start(serial, operand, columns,
                                                   sum_rows.row(sum_rows.rows - 1), height),
                  .sums = sums[part],
                  .notes = notes,
                  .form = form};
      if (is_in_place) {
        multiply_in_place(serial, piece, std::get<Matrix>(operand.weights).block(depth, columns));
      } else {
        const int next = (part + 1) % shape.parts;
        const int64_t level = first + (part + 1) / shape.parts * step;
        piece.upcoming = first_tile_of(serial, operands[next], task, all_depth.from(level, step));
        multiply_by_panels(serial, piece, operand, depth, columns, panels);
      }
    }
  }
  if (!is_direct) matmul.store(serial, group, rows, columns, std::span(sums).first(shape.parts));
}

}  // namespace halmoe::internal::cpu
