#include "runtime/src/cuda/packed/product.h"

#include "kernels/cuda_multiply_records.h"
#include "kernels/cuda_multiply_records_exactly.h"
#include "kernels/cuda_reorder_depths.h"

namespace halmoe::internal::cuda {
namespace {

using layouts::cuda::kTileLanes;

using layouts::cuda::RecordTile;
using layouts::cuda::TensorUnit;
using layouts::cuda::Tiling;

RecordTile tile_for(const Queue& queue, int64_t rows, int64_t experts) {
  // For each expert, and in all. Up to there, many small blocks decode faster than few large ones.
  constexpr int64_t kMostRowsForFew = 10;
  constexpr int64_t kFewRows = 64;
  if (rows <= std::max(kMostRowsForFew * experts, kFewRows)) return RecordTile::mma_few;
  return queue.tensor_unit() == TensorUnit::wgmma ? RecordTile::wgmma_any : RecordTile::mma_many;
}

/// Without a sort, an expert is decoded again for each of its rows. Under even routing about
/// rows^2 / 2E rows repeat one, and a sort takes as long as decoding this many weights.
bool pays_to_sort(int64_t rows, const RecordMatrices& weights) {
  constexpr double kWeightsPerSort = 7e7;
  const double repeats = static_cast<double>(rows) * static_cast<double>(rows) /
                         (2.0 * static_cast<double>(weights.experts));
  return rows > 2 * weights.experts ||
         repeats * static_cast<double>(weights.columns * weights.depth) > kWeightsPerSort;
}

int64_t columns_of(const RecordProduct& product) {
  return product.weights.columns / (product.activation != nullptr ? 2 : 1);
}

Matrix reorder_depths(Queue& queue, const Matrix& x) {
  const Matrix out = scratch_matrix(queue, x.dtype, x.rows, x.columns);
  if (!out.empty()) queue.launch(kernels::cuda_reorder_depths(), words_of(x), words_of(out));
  return out;
}

}  // namespace

DType record_operand_type(const Queue& queue, DType narrowest,
                          std::span<const RecordMatrices> all) {
  const Packing own = narrowest == DType::f16 ? Packing::f16 : Packing::bf16;
  const auto suits = [&](const RecordMatrices& matrices) {
    return matrices.layout().encoding || matrices.packing == own;
  };
  return queue.tensor_unit() != TensorUnit::none && std::ranges::all_of(all, suits) ? narrowest
                                                                                    : DType::f32;
}

RecordMultiplier::RecordMultiplier(Queue& queue, std::optional<Indices> ids, int64_t rows,
                                   int64_t experts, DType type)
    : queue_(queue),
      rows_(rows),
      experts_(experts),
      type_(type),
      tile_(tile_for(queue, rows, experts)) {
  if (ids) groups_.emplace(Groups::of_ids(queue, *ids, experts));
}

int RecordMultiplier::height() const {
  return uses_tensor_cores() ? shape_of(tile_).rows : layouts::cuda::kExactTileRows;
}

int RecordMultiplier::granule() const {
  return uses_tensor_cores() ? shape_of(tile_).granule : height();
}

Matrix RecordMultiplier::product(const RecordProduct& product, DType wanted) {
  const int64_t columns = columns_of(product);
  const Matrix out = scratch_matrix(queue_, wanted == type_ ? type_ : DType::f32, rows_,
                                    round_up(columns, kTileLanes));
  write(product, out);
  return out.column_block({0, columns});
}

void RecordMultiplier::product(const RecordProduct& product, const ConstTensor& out) {
  const std::optional<Matrix> rows = Matrix::of_all_rows(out);
  if (rows && (out.dtype() == type_ || out.dtype() == DType::f32) && is_wide(*rows) &&
      rows->columns % kTileLanes == 0) {
    return write(product, *rows);
  }
  convert_rows(queue_, this->product(product, out.dtype()), out);
}

void RecordMultiplier::write(const RecordProduct& given, const Matrix& out) {
  if (out.empty()) return;
  const RecordMatrices& weights = given.weights;
  RecordProduct product = given;
  product.x = padded_rows(queue_, given.x, type_,
                          uses_tensor_cores() ? kTileLanes : layouts::cuda::kRecordDepth);
  if (uses_tensor_cores() && shape_of(tile_).takes_reordered_rows(weights.layout()))
    product.x = reorder_depths(queue_, product.x);
  const Store& store = *weights.store;
  if (store.cache && groups_) {
    Groups& groups = *groups_;
    ExpertCache::Turn& turn = take_turn(store, groups);
    if (!fetched_slots_.empty()) {
      return launch(product, tiles_by_row(groups, fetched_slots_),
                    store.cache->slots().part(weights.words()), out);
    }
    return queue_.borrowing([&] {
      turn.stream(rows_, weights.words(), [&](const Band& band, const Pages& pages) {
        launch(product, Tiles::listed(groups, groups.tiles_of(band, height(), granule()), height()),
               pages, out);
      });
    });
  }
  const Pages records = store.pages.part(weights.words());
  if (!groups_) return launch(product, even_tiles(weights), records, out);
  if (!is_sorted_) is_sorted_ = pays_to_sort(rows_, weights);
  launch(product,
         *is_sorted_ ? Tiles::listed(*groups_, groups_->tiles(height(), granule()), height())
                     : tiles_by_row(*groups_, groups_->expert_of_row()),
         records, out);
}

ExpertCache::Turn& RecordMultiplier::take_turn(const Store& store, Groups& groups) {
  if (std::exchange(paged_, &store) == &store && turn_) return *turn_;
  ExpertCache::Turn& turn = turn_.emplace(queue_, *store.cache);
  fetched_slots_ = turn.can_fetch(rows_) ? turn.fetch(groups.expert_of_row()) : Indices();
  if (fetched_slots_.empty()) turn.place(groups.sorted().ends);
  return turn;
}

Tiles RecordMultiplier::tiles_by_row(const Groups& groups, Indices slots) const {
  return {Tiling::by_row, rows_, 1, row_of(groups.expert_of_row()), row_of(slots)};
}

/// No taller than leaves each multiprocessor a piece of work.
Tiles RecordMultiplier::even_tiles(const RecordMatrices& weights) const {
  int64_t even = height();
  if (uses_tensor_cores()) {
    const auto& shape = shape_of(tile_);
    const int64_t spread = queue_.multiprocessors() / divide_up(weights.slabs(), shape.warps);
    const int64_t tiles = std::max(divide_up(rows_, shape.rows), spread);
    even = round_up(divide_up(rows_, tiles), shape.granule);
  }
  return {Tiling::even, divide_up(rows_, even), even};
}

void RecordMultiplier::launch(const RecordProduct& product, const Tiles& tiles,
                              const Pages& records, const Matrix& out) {
  const RecordMatrices& weights = product.weights;
  queue_.check().require(fits_kernel(2 * tiles.count * weights.slabs()),
                         "on CUDA, a product must have fewer than 2^30 tiles");
  const TallLaunch tall{queue_,       tiles,        experts_,           product.x,
                        product.uses, product.bias, product.activation, out};
  const auto run = [&](auto kernel, auto&&... rest) {
    tall.run(kernel, weights.records_in(records), weights.slabs(),
             tall.or_any(weights.column_factors, DType::f32).buffer(), weights.grid.row_buffer(),
             rest...);
  };
  if (!uses_tensor_cores()) {
    return run(kernels::cuda_multiply_records_exactly(weights.packing), product.x.buffer(),
               out.columns, out.buffer());
  }
  tall.with_epilogue([&](auto&&... epilogue) {
    run(kernels::cuda_multiply_records(weights.packing, tile_, type_), epilogue...,
        words_of(weights.column_gains),
        tall.or_any(product.row_factors.value_or(Matrix{}), DType::f32).row_buffer(),
        product.row_factors.has_value(), words_of(out));
  });
}

}  // namespace halmoe::internal::cuda
