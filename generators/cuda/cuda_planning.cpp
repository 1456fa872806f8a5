// The kernels that turn indices on a device into maps. Tables are outputs, so that no kernel
// allocates.

#include "generators/cuda/support.h"
#include "schedules/cuda/elementwise.h"
#include "schedules/cuda/planning.h"

namespace halmoe::generators {
namespace {

class Locate : public Generator<Locate> {
 public:
  GeneratorParam<int> bytes{"bytes", 4};
  Input<Buffer<void, 3>> indices{"indices"};
  Input<int> limit{"limit"};
  Input<int> index_step{"index_step"};
  Input<int> first{"first"};
  Input<int> step_0{"step_0"}, step_1{"step_1"}, step_2{"step_2"};
  Output<Buffer<int32_t, 3>> out{"out"};

  void configure() { indices.set_type(UInt(8 * bytes)); }

  void generate() {
    Func located = algorithms::locate(indices, limit, index_step, first, {step_0, step_1, step_2});
    out = located;
    allow_any_strides(indices, out);
    schedules::cuda::elementwise(located);
    schedules::cuda::finish(get_pipeline());
  }
};

class CountSort : public Generator<CountSort> {
 public:
  Input<Buffer<int32_t, 1>> ids{"ids"};
  Input<int> experts{"experts", 1, 1, INT32_MAX};
  Output<Buffer<int32_t, 2>> firsts{"firsts_table"};  // (lane, key)
  Output<Buffer<int32_t, 1>> order{"order"};

  void generate() {
    auto stages = algorithms::count_sort(ids, ids.dim(0).extent(), experts);
    firsts = stages.firsts;
    order = stages.order;
    require_dense_rows(ids, firsts, order);
    schedules::cuda::count_sort(stages);
    schedules::cuda::finish(get_pipeline());
  }
};

/// The first pass, whose runs are single entries, takes expert ids.
class MergeRuns : public Generator<MergeRuns> {
 public:
  Input<Buffer<int32_t, 1>> ids{"ids"}, origins{"origins"};
  Input<int> experts{"experts"};
  Input<int> length{"length", 1, 1, INT32_MAX};
  Input<int> granules{"granules", 1, 1, INT32_MAX};  // Of runs to merge.
  Output<Buffer<>> out{"out", {Int(32), Int(32)}, 1};

  void generate() {
    const Var entry("entry");
    const Func keys = lambda(entry, algorithms::sort_key(ids(entry), experts));
    auto stages = algorithms::merge_runs(
        keys, lambda(entry, select(length == 1, entry, origins(entry))), ids.dim(0).extent(),
        length, granules * layouts::cuda::kMergeGranule);
    out = stages.out;
    require_dense_rows(ids, origins, stages.out.output_buffers().front());
    schedules::cuda::merge_runs(stages);
    schedules::cuda::finish(get_pipeline());
  }
};

/// Lists the experts whose places are the `slots` from `first_place` on. Without `has_places`, an
/// expert's place is its number. With `has_rest`, it lists the rows with no expert too.
class ListTiles : public Generator<ListTiles> {
 public:
  GeneratorParam<int> staged{"staged", 1};  // For up to kMostStagedExperts.
  Input<Buffer<int32_t, 1>> ends{"ends"}, places{"places"};
  Input<bool> has_places{"has_places"};
  Input<int> first_place{"first_place"}, slots{"slots"};
  Input<bool> has_rest{"has_rest"};
  Input<int> rows{"rows"};
  Input<int> height{"height", 1, 1, INT32_MAX}, granule{"granule", 1, 1, INT32_MAX};
  Output<Buffer<int32_t, 2>> out{"out"};  // (ListedField, tile)

  void generate() {
    const Var group("group");
    const Expr experts = ends.dim(0).extent();
    const Expr slot = select(has_places, places(min(group, experts - 1)), group) - first_place;
    const Func slot_of =
        lambda(group, select(group == experts, select(has_rest, 0, -1), slot < slots, slot, -1));
    auto stages = algorithms::list_tiles(ends, slot_of, experts, rows, height, granule);
    out = stages.out;
    require_dense_rows(out);
    allow_any_strides(ends, places);
    schedules::cuda::list_tiles(stages, staged == 1);
    schedules::cuda::finish(get_pipeline());
  }
};

class PlanRows : public Generator<PlanRows> {
 public:
  Input<Buffer<int32_t, 1>> keys{"keys"}, order{"order"}, sorted_ends{"sorted_ends"};
  Input<int> chunk_size{"chunk_size", 1, 1, INT32_MAX};
  Input<int> chunks{"chunks", 1, 1, INT32_MAX};
  Input<int> pad_to{"pad_to", 1, 1, INT32_MAX};
  Input<int> capacity{"capacity"};
  Output<Buffer<int32_t, 1>> totals{"totals_table"};
  Output<Buffer<int32_t, 1>> counts{"counts"};
  Output<Buffer<int32_t, 1>> ends{"ends"};
  Output<Buffer<int32_t, 1>> row_of_assignment{"row_of_assignment"};

  void generate() {
    auto stages = algorithms::plan_rows(keys, order, sorted_ends,
                                        {.assignments = keys.dim(0).extent(),
                                         .experts = sorted_ends.dim(0).extent(),
                                         .chunk_size = chunk_size,
                                         .chunks = chunks,
                                         .pad_to = pad_to,
                                         .capacity = capacity});
    totals = stages.totals.out;
    counts = stages.counts;
    ends = stages.ends.out;
    row_of_assignment = stages.rows;
    require_dense_rows(keys, order, sorted_ends, totals, counts, ends, row_of_assignment);
    schedules::cuda::plan_rows(stages);
    schedules::cuda::finish(get_pipeline());
  }
};

/// `map`, with -1 wherever `other` has it.
class MaskMap : public Generator<MaskMap> {
 public:
  Input<Buffer<int32_t, 1>> map{"map"}, other{"other"};
  Output<Buffer<int32_t, 1>> out{"out"};

  void generate() {
    const Var entry("entry");
    Func masked("masked");
    masked(entry) = select(other(entry) < 0, -1, map(entry));
    out = masked;
    require_dense_rows(map, other, out);
    schedules::cuda::elementwise(masked);
    schedules::cuda::finish(get_pipeline());
  }
};

class Invert : public Generator<Invert> {
 public:
  Input<Buffer<int32_t, 1>> map{"map"};
  Input<int> count{"count", 1, 1, INT32_MAX};
  Output<Buffer<int32_t, 1>> out{"out"};

  void generate() {
    auto stages = algorithms::invert(map, map.dim(0).extent(), count);
    out = stages.out;
    require_dense_rows(map, out);
    schedules::cuda::invert(stages);
    schedules::cuda::finish(get_pipeline());
  }
};

class FindGroups : public Generator<FindGroups> {
 public:
  Input<Buffer<int32_t, 1>> ends{"ends"};
  Output<Buffer<int32_t, 1>> out{"out"};

  void generate() {
    auto stages = algorithms::find_groups(ends, ends.dim(0).extent());
    out = stages.out;
    require_dense_rows(ends, out);
    schedules::cuda::find_groups(stages);
    schedules::cuda::finish(get_pipeline());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Locate, locate)
HALIDE_REGISTER_GENERATOR(halmoe::generators::CountSort, count_sort)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MergeRuns, merge_runs)
HALIDE_REGISTER_GENERATOR(halmoe::generators::ListTiles, list_tiles)
HALIDE_REGISTER_GENERATOR(halmoe::generators::PlanRows, plan_rows)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MaskMap, mask_map)
HALIDE_REGISTER_GENERATOR(halmoe::generators::Invert, invert)
HALIDE_REGISTER_GENERATOR(halmoe::generators::FindGroups, find_groups)
