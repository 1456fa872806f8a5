// The activation, on a float32 tile that is still in cache. Buffers are (column, row).

#include "generators/algorithms/activation.h"
#include "generators/support.h"
#include "schedules/cpu/activation.h"

namespace halmoe::generators {
namespace {

class Activate : public Generator<Activate> {
 public:
  Input<Buffer<float, 2>> gate{"gate"};
  Input<Buffer<float, 2>> up{"up"};
  Input<int> kind{"kind"};
  Input<float> alpha{"alpha"};
  Input<float> limit{"limit"};
  Output<Buffer<float, 2>> out{"out"};

  void generate() {
    auto stages = algorithms::activate(gate, up, {.kind = kind, .alpha = alpha, .limit = limit});
    out = stages.out;
    allow_any_strides(gate, up);
    require_dense_rows(out);
    schedule(*this, schedules::cpu::activate, stages, get_target(), gate, up);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Activate, activate)
