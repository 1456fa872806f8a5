// How a schedule asks for AMX. Halide's own MemoryType::AMXTile allows one tile of sums and no
// starting value, and runs at two thirds of the speed.
#pragma once

#include "schedules/passes/amx.h"
#include "schedules/passes/emulated_amx.h"
#include "schedules/passes/fetch_stored_tiles.h"

namespace halmoe::schedules::cpu {

using namespace Halide;

/// A schedule leaves each tile as scalar loops over `row`, `column` and, in a product, `depth`.
/// That is a correct kernel, and `hold` then turns each such nest into one instruction.
class AmxTiles {
 public:
  /// The generator's outputs must be defined.
  AmxTiles(Internal::GeneratorBase& generator, bool is_on)
      : pipeline_(generator.get_pipeline()),
        is_on_(is_on),
        has_amx_(generator.context().target().has_feature(Target::AVX512_SapphireRapids)) {}

  /// Keeps `sums` in tile registers. On a target without them, each instruction becomes a call to
  /// an emulator, which the program must supply.
  void hold(const Func& sums) const {
    if (!is_on_) return;
    Pipeline(pipeline_).add_custom_lowering_pass(new passes::SelectAmx(sums.name()));
    if (!has_amx_) Pipeline(pipeline_).add_custom_lowering_pass(new passes::EmulateAmx);
  }

  /// After `hold`: the memory that the sums go to comes into L2 while they are computed.
  void fetch_destination() const {
    Pipeline(pipeline_).add_custom_lowering_pass(new passes::FetchStoredTiles);
  }

  Var row{passes::kTileRowLoop};
  Var column{passes::kTileColumnLoop};
  RVar depth{passes::kTileDepthLoop};

 private:
  Pipeline pipeline_;
  bool is_on_;
  bool has_amx_;
};

}  // namespace halmoe::schedules::cpu
