#include "runtime/src/cpu/matmul/block_panels.h"

#include "kernels/pack_blocks.h"
#include "layouts/tile_budget.h"

namespace halmoe::internal::cpu {

using layouts::kColumnGranule;
using layouts::registers_of;

Blocks Blocks::block(Range depth, Range columns) const {
  const BlockLayout layout = layout_of(format);
  const Range in_bytes{depth.begin / layout.values * layout.bytes(),
                       depth.end / layout.values * layout.bytes()};
  return {bytes.row_block(columns).column_block(in_bytes), format};
}

int64_t BlockPanels::bytes(QuantFormat format, int64_t depth, int64_t columns) {
  const BlockLayout layout = layout_of(format);
  return saturating_product(depth / layout.values * layout.packed_bytes(),
                            round_up(columns, kColumnGranule));
}

BlockPanels::BlockPanels(Features features, std::byte* data, QuantFormat format, int64_t depth,
                         int64_t columns)
    : data_(data),
      format_(format),
      width_(registers_of(features).panel_width(DType::f32)),
      blocks_(depth / layout_of(format).values),
      columns_(columns),
      panel_bytes_(blocks_ * block_bytes()) {}

void BlockPanels::pack(const Executor& executor, const Blocks& weights) const {
  if (weights.bytes.empty()) return;
  launch(executor, kernels::pack_blocks(executor.features(), format_), weights.bytes.buffer(),
         words(), headers());
}

BlockPanels BlockPanels::block(Range depth, Range columns) const {
  const int values = layout_of(format_).values;
  BlockPanels part = *this;
  part.data_ += columns.begin / width_ * panel_bytes_ + depth.begin / values * block_bytes();
  part.blocks_ = depth.size() / values;
  part.columns_ = columns.size();
  return part;
}

int64_t BlockPanels::panels() const {
  return round_up(columns_, kColumnGranule) / width_;
}

Buffer<4> BlockPanels::words() const {
  return {blocks_ == 0 ? data_ : data_ + 2 * width_,
          DType::u32,
          {{width_},
           {layout_of(format_).words, width_},
           {blocks_, block_bytes() / 4},
           {panels(), panel_bytes_ / 4}}};
}

Buffer<3> BlockPanels::headers() const {
  return {
      data_, DType::u16, {{width_}, {blocks_, block_bytes() / 2}, {panels(), panel_bytes_ / 2}}};
}

}  // namespace halmoe::internal::cpu
