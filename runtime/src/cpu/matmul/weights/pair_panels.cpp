#include "runtime/src/cpu/matmul/weights/pair_panels.h"

#include <array>

#include "kernels/pack_pairs.h"
#include "kernels/transpose_pairs.h"
#include "kernels/widen_pairs.h"

namespace halmoe::internal::cpu {
namespace {

using layouts::kAmxTileDepth;
using layouts::kPairPanelWidth;

constexpr int64_t kHalfBytes = 2;

}  // namespace

int64_t PairPanels::bytes(int64_t depth, int64_t columns) {
  return saturating_product(round_up(depth, kAmxTileDepth) * kHalfBytes,
                            round_up(columns, kPairPanelWidth));
}

PairPanels::PairPanels(std::byte* data, int64_t depth, int64_t columns)
    : data_(data),
      depth_(depth),
      columns_(columns),
      panel_halves_(padded_depth() * kPairPanelWidth) {}

PairPanels PairPanels::block(Range depth, Range columns) const {
  PairPanels part = *this;
  part.data_ += (columns.begin / kPairPanelWidth * panel_halves_ + depth.begin * kPairPanelWidth) *
                kHalfBytes;
  part.depth_ = depth.size();
  part.columns_ = columns.size();
  return part;
}

Buffer<3> PairPanels::words() const {
  return {
      data_,
      DType::u32,
      {{kPairPanelWidth}, {padded_depth() / 2, kPairPanelWidth}, {panels(), panel_halves_ / 2}}};
}

Buffer<4> PairPanels::halves() const {
  return {data_,
          DType::u16,
          {{2},
           {kPairPanelWidth, 2},
           {padded_depth() / 2, 2 * kPairPanelWidth},
           {panels(), panel_halves_}}};
}

Upcoming PairPanels::upcoming() const {
  return {data_, panels(), bytes(depth_, kPairPanelWidth), panel_halves_ * kHalfBytes};
}

void PairPanels::pack(const Executor& executor, const Matrix& weights) const {
  if (!weights.has_dense_rows() && !weights.transposed().has_dense_rows()) {
    return pack_through_buffer(executor, weights);
  }
  const Range depth{0, depth_ / kAmxTileDepth * kAmxTileDepth};
  const Range columns{0, columns_ / kPairPanelWidth * kPairPanelWidth};
  block(depth, columns).pack_whole_tiles(executor, weights.block(depth, columns));
  const auto pack_edge = [&](Range edge_depth, Range edge_columns) {
    if (edge_depth.size() == 0 || edge_columns.size() == 0) return;
    block(edge_depth, edge_columns)
        .pack_through_buffer(executor, weights.block(edge_depth, edge_columns));
  };
  pack_edge(depth, {columns.end, columns_});
  pack_edge({depth.end, depth_}, {0, columns_});
}

void PairPanels::widen(const Executor& serial, const Matrix& out) const {
  launch(serial, kernels::widen_pairs(serial.features()), words(),
         out.block({0, round_up(depth_, 2)}, {0, panels() * kPairPanelWidth}).buffer());
}

void PairPanels::pack_whole_tiles(const Executor& executor, const Matrix& weights) const {
  if (weights.empty()) return;
  if (weights.has_dense_rows()) {
    return launch(executor, kernels::pack_pairs(executor.features()), weights.buffer(), words());
  }
  for (int64_t first = 0; first < columns_; first += kPairPanelWidth) {
    const Range columns{first, first + kPairPanelWidth};
    const Matrix panel =
        Matrix::dense(block({0, depth_}, columns).data_, DType::u32, depth_ / 2, kPairPanelWidth);
    launch(executor, kernels::transpose_pairs(executor.features(), 1),
           weights.column_block(columns).transposed().buffer(), panel.buffer());
  }
}

/// For ragged edges and odd strides: copies a few tiles at a time over zeros, and packs those.
void PairPanels::pack_through_buffer(const Executor& executor, const Matrix& weights) const {
  constexpr int64_t kWidth = 4 * kPairPanelWidth;
  alignas(kCacheLine) std::array<uint16_t, kAmxTileDepth * kWidth> buffer;
  for (int64_t level = 0; level < depth_; level += kAmxTileDepth) {
    const Range depth = Range{0, depth_}.from(level, kAmxTileDepth);
    for (int64_t first = 0; first < columns_; first += kWidth) {
      const Range columns = Range{0, columns_}.from(first, kWidth);
      const Matrix tiles = Matrix::dense(buffer.data(), DType::bf16, kAmxTileDepth,
                                         round_up(columns.size(), kPairPanelWidth));
      fill_with_zeros(executor, tiles);
      copy(executor, weights.block(depth, columns),
           tiles.block({0, depth.size()}, {0, columns.size()}));
      block(depth, columns).pack_whole_tiles(executor, tiles);
    }
  }
}

}  // namespace halmoe::internal::cpu
