// Packed float weights as float32, for a backward pass. `out` is (column, depth), in whole panels.

#include "schedules/cpu/widen.h"
#include "generators/algorithms/pair_panels.h"
#include "generators/algorithms/panels.h"
#include "generators/support.h"

namespace halmoe::generators {
namespace {

class WidenPanels : public Generator<WidenPanels> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<void, 3>> panels{"panels"};  // (word, depth, panel)
  Output<Buffer<float, 2>> out{"out"};

  void configure() { panels.set_type(algorithms::panel_word(type)); }

  void generate() {
    const int width = schedules::cpu::registers_of(get_target()).panel_width(type);
    auto stages = algorithms::widen_panels(
        std::bind_front(algorithms::unpack, DType(type), Func(panels), width));
    out = stages.out;
    require_dense_rows(panels, out);
    schedule(*this, schedules::cpu::widen_panels, stages, width, 1);
  }
};

/// Its depth is whole pairs too.
class WidenPairs : public Generator<WidenPairs> {
 public:
  Input<Buffer<uint32_t, 3>> words{"words"};  // (position, pair, panel)
  Output<Buffer<float, 2>> out{"out"};

  void generate() {
    auto stages = algorithms::widen_panels(std::bind_front(algorithms::unpack_word, Func(words)));
    out = stages.out;
    require_dense_rows(words, out);
    schedule(*this, schedules::cpu::widen_panels, stages, layouts::kPairPanelWidth, 2);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::WidenPanels, widen_panels)
HALIDE_REGISTER_GENERATOR(halmoe::generators::WidenPairs, widen_pairs)
