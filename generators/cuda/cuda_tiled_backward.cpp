// The backward pass's first product on tensor cores, with the activation's gradient as its
// epilogue.

#include "generators/algorithms/gpu/tile_gradients.h"
#include "generators/cuda/tiled_inputs.h"

namespace halmoe::generators {
namespace {

class MultiplyAndActivateBackward : public Projecting<MultiplyAndActivateBackward> {
 public:
  Input<Buffer<uint32_t, 3>> gate{"gate"}, up{"up"};  // (word, vector, row)
  Input<bool> is_interleaved{"is_interleaved"};
  Input<Buffer<uint16_t, 2>> routing_weights{"routing_weights"};
  Input<int> weights_type{"weights_type"};
  Input<int> kind{"kind"};
  Input<float> alpha{"alpha"}, limit{"limit"};
  Input<bool> is_plain_silu{"is_plain_silu"};
  /// In a row of the output, in vectors. GradientEpilogue has the parts.
  Input<int> gate_start{"gate_start"}, up_start{"up_start"};
  Input<int> hidden_start{"hidden_start"}, sums_start{"sums_start"};
  Output<Buffer<>> out{"out", UInt(32), 2};

  void generate() {
    TiledMatmul s = cut_into_strips();
    s.right(s.depth, s.column, s.step, s.work) = weight(s, weights);
    multiply(s, 0.0f);

    algorithms::GradientEpilogue end(s, type, selects_instructions);
    end.is_interleaved = is_interleaved;
    end.is_plain_silu = is_plain_silu;
    const algorithms::GradientEpilogue::Place place{
        [&](const Expr& work) { return first_column(work) / kTileLanes; }, columns() / kTileLanes};
    end.define(place, gate, up, own_row(s), any_floats(routing_weights, weights_type)(own_row(s)),
               {kind, alpha, limit});
    end.store(place, start_storing(s, end, own_position(s)),
              {gate_start, up_start, hidden_start, sums_start});
    out = end.out;
    require_dense_rows(gate, up);
    allow_any_strides(routing_weights);
    finish(s, end, true);
    for (Func& stage : end.of_activation) stage.specialize(is_plain_silu);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::MultiplyAndActivateBackward,
                          tiled_activation_backward)
