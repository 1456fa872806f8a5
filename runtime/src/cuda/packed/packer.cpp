#include "runtime/src/cuda/packed/packer.h"

#include <cstring>

#include "kernels/cuda_column_factors.h"
#include "kernels/cuda_column_gains.h"
#include "kernels/cuda_pack_records.h"
#include "layouts/record_grids.h"

namespace halmoe::internal::cuda {
namespace {

using layouts::cuda::kRecordColumns;
using layouts::cuda::kRecordDepth;
using layouts::cuda::kRunDepth;
using layouts::cuda::Source;

/// Rows go to the device in pieces of about this size.
constexpr int64_t kPieceBytes = 32 << 20;

Packing packing_of(DType floats) {
  if (floats == DType::f16) return Packing::f16;
  return floats == DType::bf16 ? Packing::bf16 : Packing::f32;
}

Packing packing_of_int4(DType scales, bool has_zeros, bool is_per_step) {
  using enum Packing;
  if (scales == DType::f16 && !has_zeros) return is_per_step ? sym4_f16_128 : sym4_f16_32;
  if (scales == DType::bf16 && !has_zeros) return is_per_step ? sym4_bf16_128 : sym4_bf16_32;
  if (scales == DType::f16) return is_per_step ? int4_f16_128 : int4_f16_32;
  if (scales == DType::bf16) return is_per_step ? int4_bf16_128 : int4_bf16_32;
  return is_per_step ? int4_128 : int4_32;
}

Packing packing_of(const QuantizedMatrix& matrix) {
  using enum Packing;
  if (matrix.format == QuantFormat::nvfp4) return nvfp4;
  if (!matrix.apart || matrix.format == QuantFormat::mxfp4) {
    const auto* row =
        std::ranges::find(layouts::cuda::kRecordLayouts, layouts::encoding_of(matrix.format),
                          &layouts::cuda::RecordLayout::encoding);
    return static_cast<Packing>(row - layouts::cuda::kRecordLayouts.begin());
  }
  const int64_t group = matrix.apart->block.columns;
  const bool is_per_step = group >= matrix.values || group % kRecordDepth == 0;
  if (!is_per_step && group % kRunDepth != 0) return f32;
  if (matrix.format == QuantFormat::fp8) return is_per_step ? fp8_128 : fp8_32;
  if (matrix.format == QuantFormat::int8) return is_per_step ? int8_128 : int8_32;
  return packing_of_int4(matrix.apart->scales.dtype, matrix.apart->has_zeros, is_per_step);
}

/// As (byte, column, row).
Buffer<3> bytes_of(const Matrix& matrix) {
  const int size = size_of(matrix.dtype);
  return {matrix.data,
          DType::u8,
          {{size},
           {matrix.columns, matrix.column_stride * size},
           {matrix.rows, matrix.row_stride * size}}};
}

/// Where some stored rows go in one expert's records.
struct Target {
  const RecordMatrices& matrices;
  std::byte* records;
  int64_t expert;
  int64_t first_column, column_step;
};

/// The planes that a source lacks are never used, but must be readable.
struct StoredRows {
  Source source;
  Matrix elements;
  QuantFormat format = {};
  Matrix scales = elements.block({0, 1}, {0, 1});
  std::optional<Matrix> zeros, global_scale;
  ScaleBlock block{kMaxExtent, kMaxExtent};
  int64_t first_row = 0;  ///< Under the first row of scales.
};

StoredRows fetch_rows(Queue& queue, const WeightSet& weights, int64_t expert, Range rows) {
  const auto fetched = [&](const Matrix& plane) {
    return on_device(queue, plane, weights.device());
  };
  if (weights.is_floats()) return {Source::floats, fetched(weights.matrix(expert).row_block(rows))};
  const QuantizedMatrix whole = weights.quantized(expert);
  StoredRows stored{whole.apart ? Source::apart : Source::blocks,
                    fetched(whole.bytes.row_block(rows)), whole.format};
  if (!whole.apart) return stored;
  const ScalesApart& apart = *whole.apart;
  stored.block = {std::min(apart.block.rows, kMaxExtent),
                  std::min(apart.block.columns, kMaxExtent)};
  const Range blocks{rows.begin / stored.block.rows, divide_up(rows.end, stored.block.rows)};
  stored.first_row = rows.begin % stored.block.rows;
  stored.scales = fetched(apart.scales.row_block(blocks));
  if (apart.has_zeros) stored.zeros = fetched(apart.zeros.row_block(blocks));
  if (apart.has_global_scale) stored.global_scale = fetched(apart.global_scale);
  return stored;
}

void pack_rows(Queue& queue, const StoredRows& from, const Target& to) {
  const RecordMatrices& matrices = to.matrices;
  const Matrix& elements = from.elements;
  queue.check().require(fits_kernel(elements.row_stride * size_of(elements.dtype)) &&
                            fits_kernel(elements.column_stride * size_of(elements.dtype)),
                        "on CUDA, the strides of weights to pack must be under 2^31 bytes");
  const int64_t words = matrices.step_words();
  const Matrix zeros = from.zeros.value_or(Matrix{elements.data, DType::u8, 1, 1, 0, 0});
  queue.launch(kernels::cuda_pack_records(matrices.packing, from.source), bytes_of(elements),
               matrices.depth, static_cast<int>(from.format), bytes_of(from.scales),
               static_cast<int>(size_of(from.scales.dtype) == 1 ? DType::u8 : from.scales.dtype),
               zeros.buffer(), from.zeros.has_value(), from.block.rows, from.block.columns,
               from.first_row, to.first_column, to.column_step,
               Buffer(to.records, DType::u32, {{words}, {matrices.steps(), words}}),
               Buffer(to.records, DType::u8, {{4 * words}, {matrices.steps(), 4 * words}}));
  if (!matrices.layout().has_column_factors()) return;
  Matrix codes = elements;
  if (from.format != QuantFormat::fp8) codes.columns = 0;
  AnyFloats scale = any_floats(from.global_scale, to.records);
  const Matrix factors = matrices.column_factors.block({to.expert, to.expert + 1},
                                                       {to.first_column, matrices.columns});
  queue.launch(kernels::cuda_column_factors(), codes.buffer(), scale.halves, scale.dtype,
               Buffer(factors.data, DType::f32, {{elements.rows, to.column_step}}));
}

void pack_expert(Queue& queue, const Columns& source, const RecordMatrices& matrices,
                 int64_t expert, const Pages& page) {
  if (matrices.words().size() == 0) return;
  const int64_t step = source.odd ? 2 : 1;
  const int64_t size = std::max<int64_t>(
      kPieceBytes * kRecordColumns / (4 * matrices.steps()) / matrices.layout().words(), 1);
  for (int64_t parity = 0; parity < step; ++parity) {
    const auto& [weights, rows] = parity == 1 && source.odd ? *source.odd : source.rows;
    for (int64_t first = rows.begin; first < rows.end; first += size) {
      queue.borrowing([&] {
        pack_rows(queue, fetch_rows(queue, *weights, expert, rows.from(first, size)),
                  {matrices, page.part(matrices.words()).data, expert,
                   parity + step * (first - rows.begin), step});
      });
    }
  }
}

void clear(const Queue& queue, std::byte* data, int64_t bytes) {
  if (bytes > 0) queue.expect(queue.api().fill(data, 0, bytes, queue.stream()), "pack weights");
}

/// `pages` are those of the experts from `first` on.
void find_gains(const Queue& queue, std::span<const RecordMatrices> all, const Pages& pages,
                int64_t first) {
  for (const RecordMatrices& matrices : all) {
    if (matrices.column_gains.empty() || matrices.depth == 0) continue;
    queue.launch(kernels::cuda_column_gains(matrices.packing),
                 matrices.records_in(pages.part(matrices.words())),
                 matrices.column_gains.row_block({first, first + pages.count}).buffer());
  }
}

/// Shapes what stays on the device even if the pages do not, and lists it.
std::vector<Matrix*> shape_tables(std::span<RecordMatrices> all) {
  std::vector<Matrix*> tables;
  const auto add = [&](Matrix& table, DType dtype, int64_t rows, int64_t columns) {
    table = Matrix::dense(nullptr, dtype, rows, columns);
    tables.push_back(&table);
  };
  for (RecordMatrices& matrices : all) {
    const int64_t columns = matrices.slabs() * kRecordColumns;
    add(matrices.grid, DType::u32, 1, std::ssize(grid_of(matrices.packing)));
    if (matrices.layout().has_column_factors())
      add(matrices.column_factors, DType::f32, matrices.experts, columns);
    if (matrices.layout().has_column_gains())
      add(matrices.column_gains, DType::u16, matrices.experts, columns);
  }
  return tables;
}

/// Gives each its part of a page and its tables. Returns the store, with no weights yet.
std::shared_ptr<Store> lay_out(Queue& queue, std::span<RecordMatrices> all,
                               std::optional<int64_t> cache_slots) {
  const int64_t experts = all.front().experts;
  int64_t page_words = 0;
  for (RecordMatrices& matrices : all) {
    queue.check().require(
        fits_kernel(4 * matrices.step_words()) && fits_kernel(page_words + matrices.words().size()),
        "on CUDA, an expert's packed weights must take under 8 GiB");
    matrices.first_word = page_words;
    page_words += matrices.words().size();
  }
  const std::vector<Matrix*> tables = shape_tables(all);
  const auto bytes_of = [](const Matrix* table) {
    return saturating_product(table->rows, table->columns * size_of(table->dtype));
  };
  const int64_t resident_bytes = cache_slots ? 0 : saturating_product(experts, 4 * page_words);
  int64_t bytes = resident_bytes;
  for (const Matrix* table : tables) bytes += std::min(bytes_of(table), INT64_MAX - bytes);

  auto store = std::make_shared<Store>();
  store->memory = queue.allocate(bytes);
  clear(queue, store->memory.data(), store->memory.bytes());
  store->pages = {store->memory.data(), experts, page_words, page_words};
  if (cache_slots) {
    store->cache = std::make_unique<ExpertCache>(queue, experts, page_words, *cache_slots);
    store->pages = store->cache->host();
  }
  std::byte* next = store->memory.data() + resident_bytes;
  for (Matrix* table : tables) table->data = std::exchange(next, next + bytes_of(table));
  for (RecordMatrices& matrices : all) {
    matrices.store = store;
    const auto grid = grid_of(matrices.packing);
    if (grid.empty()) continue;
    queue.expect(queue.api().copy_to_device(matrices.grid.data, grid.data(), grid.size_bytes(),
                                            queue.stream()),
                 "pack weights");
  }
  return store;
}

}  // namespace

Matrix on_device(Queue& queue, const Matrix& source, Device device) {
  if (device.type != DeviceType::cpu || source.empty()) return source;
  // Either axis may be the dense one. A matrix that has gaps is gathered first.
  if (source.row_stride == 1 && source.column_stride != 1 && source.rows > 1)
    return on_device(queue, source.transposed(), device).transposed();
  const int size = size_of(source.dtype);
  const Matrix copy = scratch_matrix(queue, source.dtype, source.rows, source.columns);
  const std::size_t bytes = source.rows * source.columns * size;
  std::vector<std::byte> gathered;
  if (source.column_stride != 1 || (source.rows > 1 && source.row_stride != source.columns)) {
    gathered.resize(bytes);
    const int64_t run = source.column_stride == 1 ? source.columns : 1;
    for (int64_t at = 0; at < source.rows * source.columns; at += run) {
      const int64_t from =
          at / source.columns * source.row_stride + at % source.columns * source.column_stride;
      std::memcpy(&gathered[at * size], source.data + from * size, run * size);
    }
  }
  // The driver has read pageable memory by the time that this returns.
  queue.expect(
      queue.api().copy_to_device(copy.data, gathered.empty() ? source.data : gathered.data(), bytes,
                                 queue.stream()),
      "copy weights to the device");
  return copy;
}

void finish_packing(const Queue& queue) {
  queue.expect(queue.api().synchronize(queue.stream()), "pack weights");
}

Packing packing_for(const WeightSet& weights) {
  if (weights.is_floats()) return packing_of(weights.dtype());
  return weights.shape()[0] == 0 ? Packing::f32 : packing_of(weights.quantized(0));
}

std::vector<RecordMatrices> pack_together(Queue& queue, std::span<const Columns> sources,
                                          std::optional<int64_t> cache_slots) {
  std::vector<RecordMatrices> all;
  for (const auto& [first, odd] : sources) {
    const Dims& shape = first.weights->shape();
    all.push_back({packing_for(*first.weights), shape[0], first.rows.size() * (odd ? 2 : 1),
                   shape[2], odd.has_value()});
  }
  const std::shared_ptr<Store> store = lay_out(queue, all, cache_slots);
  const Pages& pages = store->pages;
  const int64_t page_bytes = 4 * pages.words;
  const Pages staged{queue.scratch(store->cache ? page_bytes : 0).data(), 1, pages.words};
  for (int64_t expert = 0; expert < pages.count && page_bytes > 0; ++expert) {
    if (store->cache) clear(queue, staged.data, page_bytes);
    for (std::size_t i = 0; i < all.size(); ++i)
      pack_expert(queue, sources[i], all[i], expert, store->cache ? staged : pages.page(expert));
    if (!store->cache) continue;
    find_gains(queue, all, staged, expert);
    queue.expect(
        queue.api().copy_to_host(pages.page(expert).data, staged.data, page_bytes, queue.stream()),
        "pack weights");
  }
  store->cache ? store->cache->fill(queue) : find_gains(queue, all, pages, 0);
  return all;
}

}  // namespace halmoe::internal::cuda
