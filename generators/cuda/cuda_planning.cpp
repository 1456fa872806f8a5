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

class Sort : public Generator<Sort> {
 public:
  Input<Buffer<int32_t, 1>> expert_ids{"expert_ids"};
  Input<int> experts{"experts", 1, 1, INT32_MAX};
  Input<int> chunk_size{"chunk_size", 1, 1, INT32_MAX};
  Input<int> chunks{"chunks", 1, 1, INT32_MAX};
  Input<int> pad_to{"pad_to", 1, 1, INT32_MAX};
  Input<int> capacity{"capacity"};
  Output<Buffer<int32_t, 2>> histogram{"histogram_table"};  // (expert, chunk)
  Output<Buffer<int32_t, 2>> earlier{"earlier_table"};      // (expert, chunk)
  Output<Buffer<int32_t, 1>> counts{"counts"};
  Output<Buffer<int32_t, 1>> ends{"ends"};
  Output<Buffer<int32_t, 1>> row_of_assignment{"row_of_assignment"};

  void generate() {
    auto stages = algorithms::sort(expert_ids, {.assignments = expert_ids.dim(0).extent(),
                                                .experts = experts,
                                                .chunk_size = chunk_size,
                                                .chunks = chunks,
                                                .pad_to = pad_to,
                                                .capacity = capacity});
    histogram = stages.histogram.out;
    earlier = stages.earlier.out;
    counts = stages.counts.out;
    ends = stages.ends.out;
    row_of_assignment = stages.rows.out;
    require_dense_rows(expert_ids, histogram, earlier, counts, ends, row_of_assignment);
    schedules::cuda::sort(stages);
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
HALIDE_REGISTER_GENERATOR(halmoe::generators::Sort, sort)
HALIDE_REGISTER_GENERATOR(halmoe::generators::Invert, invert)
HALIDE_REGISTER_GENERATOR(halmoe::generators::FindGroups, find_groups)
