// Packs a block of weights into panels.

#include "schedules/cpu/pack.h"
#include "generators/algorithms/panels.h"
#include "generators/support.h"

namespace halmoe::generators {
namespace {

class Pack : public Generator<Pack> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<void, 2>> weights{"weights"};  // (column, depth)
  Input<bool> is_ragged{"is_ragged"};         // Whether the panels hold more columns than that.
  Output<Buffer<void, 3>> out{"out"};         // (word, depth, panel)

  void configure() {
    weights.set_type(storage_type(type));
    out.set_type(algorithms::panel_word(type));
  }

  void generate() {
    const int width = schedules::cpu::registers_of(get_target()).panel_width(type);
    const int words = width * size_of(type) / out.type().bytes();
    auto stages = algorithms::pack(type, weights, width, weights.dim(0).extent(), is_ragged);
    out = stages.out;
    allow_any_strides(weights);
    require_dense_rows(out);
    out.dim(0).set_extent(words).dim(1).set_stride(words);
    schedule(*this, schedules::cpu::pack, stages, words, weights, is_ragged);
  }
};

class PackComplex : public Generator<PackComplex> {
 public:
  DTypeParam type{"type"};                    // Of one part.
  Input<Buffer<void, 3>> weights{"weights"};  // (part, column, depth)
  Output<Buffer<void, 3>> out{"out"};         // (position, depth, panel)

  void configure() {
    weights.set_type(storage_type(type));
    out.set_type(storage_type(type));
  }

  void generate() {
    const int width = schedules::cpu::registers_of(get_target()).panel_width(type);
    auto stages = algorithms::pack_complex(weights, width, weights.dim(1).extent());
    out = stages.out;
    require_dense_rows(weights, out);
    out.dim(0).set_extent(width).dim(1).set_stride(width);
    schedule(*this, schedules::cpu::pack_complex, stages, width);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Pack, pack)
HALIDE_REGISTER_GENERATOR(halmoe::generators::PackComplex, pack_complex)
