// What a schedule can ask to have prefetched. A prefetch never faults, wherever it points.
#pragma once

#include "schedules/cpu/tiles.h"
#include "schedules/passes/prefetch.h"

namespace halmoe::schedules::cpu {

using passes::Upcoming;

/// How far ahead to ask for a long stream, for each of kStreams short ones, and for each of
/// kStreams runs of weights.
inline constexpr int kLongStreamLead = 2048;
inline constexpr int kShortStreamLead = 256;
inline constexpr int kWeightStreamLead = 512;
/// The same for a long stream that is fetched into L2.
inline constexpr int kL2StreamLead = 6144;

/// It does nothing on a target whose Registers do not ask for it.
class Prefetcher {
 public:
  /// The generator's outputs must be defined.
  explicit Prefetcher(Internal::GeneratorBase& generator)
      : pipeline_(generator.get_pipeline()),
        registers_(registers_of(generator.context().target())) {}

  /// Each vector load from `buffer` also asks for the line that lies `bytes` further on.
  void ahead(const ImageParam& buffer, const Expr& bytes) const {
    add<passes::FetchAhead>(buffer.name(), bytes);
    add<passes::DeclarePrefetch>(buffer.name());
  }

  /// The same on a target that prefetches under few rows alone: in loops with no more stores than
  /// `most_updates`.
  void ahead_under_few_rows(const ImageParam& buffer, const Expr& bytes, int most_updates) const {
    if (!registers_.prefetches_under_few_rows) return;
    Pipeline pipeline = pipeline_;
    pipeline.add_custom_lowering_pass(
        new passes::FetchAhead(buffer.name(), bytes, passes::Cache::first, most_updates));
    pipeline.add_custom_lowering_pass(new passes::DeclarePrefetch(buffer.name()));
  }

  /// The same for each AMX tile that is loaded from `buffer`.
  void tiles_ahead(const ImageParam& buffer, int bytes) const {
    add<passes::FetchTilesAhead>(buffer.name(), passes::Cache::first, passes::ir::const_true(),
                                 [=](const passes::TileStep&) { return Expr(bytes); });
    add<passes::DeclarePrefetch>(buffer.name());
  }

  /// If `is_wanted`, each row of such a tile is a stream into L2, which goes on with the tile below
  /// when the row ends. L1 could not hold it: rows a multiple of 4 KiB apart share one set.
  void tile_rows_ahead(const ImageParam& buffer, int steps, const Expr& is_wanted) const {
    add<passes::FetchTilesAhead>(
        buffer.name(), passes::Cache::second, is_wanted, [=](const passes::TileStep& at) {
          constexpr int kStepBytes = 2 * kAmxTileDepth;
          const Expr below = cast<int64_t>(buffer.dim(2).stride()) * 2 - at.steps * kStepBytes;
          return steps * kStepBytes + select(at.step + steps < at.steps, 0, below);
        });
    add<passes::DeclarePrefetch>(buffer.name());
  }

  /// Spreads the fetching of `upcoming` into L2 over the steps of a loop nest. A step asks for one
  /// line at most, unless it is long.
  void meanwhile(const Upcoming& upcoming, bool has_long_steps = false) const {
    add<passes::FetchMeanwhile>(upcoming, has_long_steps);
    add<passes::DeclarePrefetch>(pipeline_.outputs().front().name());
  }

 private:
  template <class Pass>
  void add(const auto&... arguments) const {
    if (registers_.prefetches) Pipeline(pipeline_).add_custom_lowering_pass(new Pass(arguments...));
  }

  Pipeline pipeline_;
  Registers registers_;
};

}  // namespace halmoe::schedules::cpu
