// Records back into codes and scales.

#include "generators/algorithms/records/unpack.h"
#include "generators/cuda/record_inputs.h"
#include "schedules/cuda/threads.h"

namespace halmoe::generators {
namespace {

class Unpack : public Generator<Unpack> {
 public:
  PackingParam packing{"packing"};
  Input<Buffer<uint32_t, 3>> records{"records"};
  Output<Buffer<uint8_t, 2>> codes{"codes"}, scales{"scales"}, zeros{"zeros"};

  void generate() {
    auto stages = algorithms::records::unpack_records(packing, records);
    codes = stages.codes;
    scales = stages.scales;
    zeros = stages.zeros;
    require_dense_rows(records, codes, scales, zeros);
    for (const Func& plane : {stages.codes, stages.scales, stages.zeros})
      schedules::cuda::thread_each(plane, plane.args());
    schedules::cuda::finish(get_pipeline());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Unpack, unpack_records)
