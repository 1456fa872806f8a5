#include "runtime/src/cpu/matmul/weights/packings.h"

namespace halmoe::internal::cpu {
namespace {

DType packed_type(const WeightView& source) {
  return real_type(source.as<Floats>().matrix.dtype);
}

/// A tile is long in the direction that the weights lie in, so that it leaves memory in long runs.
template <int depth_granule>
TileSize float_tile(const WeightView& source, int64_t rows, const Blocking& blocking) {
  const auto& weights = source.as<Floats>();
  const int64_t most = weights.is_depth_contiguous() ? kDepthBlockBytes : packed_tile_depth(rows);
  const int64_t depth = even_piece(weights.depth(), most, depth_granule);
  return {depth, even_piece(weights.columns(), tile_columns(depth, weights.type().bytes, blocking),
                            kColumnGranule)};
}

}  // namespace

const Packing kIntoPanels{
    .bytes =
        [](const WeightView& source) {
          return Panels::bytes(packed_type(source), source.depth(), source.columns());
        },
    .view =
        [](Features features, const WeightView& source, std::byte* memory) {
          return WeightView(
              Panels(features, memory, packed_type(source), source.depth(), source.columns()));
        },
    .fill =
        [](const Executor& serial, const WeightView& source, const WeightView& packed) {
          packed.as<Panels>().pack(serial, source.as<Floats>().matrix);
        },
    .tile = float_tile<kDepthGranule>};

const Packing kIntoPairPanels{
    .bytes =
        [](const WeightView& source) {
          return PairPanels::bytes(source.depth(), source.columns());
        },
    .view =
        [](Features, const WeightView& source, std::byte* memory) {
          return WeightView(PairPanels(memory, source.depth(), source.columns()));
        },
    .fill =
        [](const Executor& serial, const WeightView& source, const WeightView& packed) {
          packed.as<PairPanels>().pack(serial, source.as<Floats>().matrix);
        },
    .tile = float_tile<PairPanels::kDepthGranule>};

const Packing kIntoBlockPanels{
    .bytes =
        [](const WeightView& source) {
          return BlockPanels::bytes(source.type(), source.depth(), source.columns());
        },
    .view =
        [](Features features, const WeightView& source, std::byte* memory) {
          return WeightView(
              BlockPanels(features, memory, source.type(), source.depth(), source.columns()));
        },
    .fill =
        [](const Executor& serial, const WeightView& source, const WeightView& packed) {
          packed.as<BlockPanels>().pack(serial, source.as<Blocks>());
        },
    .tile =
        [](const WeightView& source, int64_t /*rows*/, const Blocking& /*blocking*/) {
          return TileSize{std::max<int64_t>(source.depth(), 1), kColumnGranule};
        }};

const Packing kRaggedBlocksIntoPanels{
    .bytes =
        [](const WeightView& source) {
          return Panels::bytes(DType::f32, source.depth(), source.columns());
        },
    .view =
        [](Features features, const WeightView& source, std::byte* memory) {
          return WeightView(Panels(features, memory, DType::f32, source.depth(), source.columns()));
        },
    .fill =
        [](const Executor& serial, const WeightView& source, const WeightView& packed) {
          source.as<Blocks>().for_each_exact_block(
              serial, [&](Range depth, Range columns, const Matrix& floats) {
                packed.as<Panels>().block(depth, columns).pack(serial, floats);
              });
        },
    .tile = kIntoBlockPanels.tile};

}  // namespace halmoe::internal::cpu
