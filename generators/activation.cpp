// The activation, on a float32 tile that is still in cache. Buffers are (column, row).

#include "generators/algorithms/activation.h"
#include "generators/support.h"
#include "schedules/cpu/activation.h"

namespace halmoe::generators {
namespace {

template <DType type>
class Activate : public Generator<Activate<type>> {
 public:
  GeneratorInput<Buffer<float, 2>> gate{"gate"};
  GeneratorInput<Buffer<float, 2>> up{"up"};
  GeneratorInput<int> kind{"kind"};
  GeneratorInput<float> alpha{"alpha"};
  GeneratorInput<float> limit{"limit"};
  GeneratorOutput<Buffer<std::conditional_t<type == DType::f32, float, uint16_t>, 2>> out{"out"};

  void generate() {
    auto stages =
        algorithms::activate(gate, up, {.kind = kind, .alpha = alpha, .limit = limit}, type);
    out = stages.out;
    allow_any_strides(gate, up);
    require_dense_rows(out);
    schedule(*this, schedules::cpu::activate, stages, this->get_target(), gate, up);
  }
};

using ActivateToFloat = Activate<DType::f32>;
using ActivateToBf16 = Activate<DType::bf16>;

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::ActivateToFloat, activate)
HALIDE_REGISTER_GENERATOR(halmoe::generators::ActivateToBf16, activate_to_bf16)
