// The matmuls of floats on tensor cores.

#include "generators/algorithms/activation.h"
#include "generators/cuda/tiled_inputs.h"

namespace halmoe::generators {
namespace {

using namespace layouts::cuda;
using algorithms::TiledMatmul;
using algorithms::TileEpilogue;

class Multiply : public Projecting<Multiply> {
 public:
  DTypeParam to{"to"};
  Output<Buffer<>> out{"out", UInt(32), 2};

  void generate() {
    TiledMatmul s = cut_into_strips();
    s.right(s.depth, s.column, s.step, s.work) = weight(s, weights);
    multiply(s, bias(column_of(s), expert(s)));
    TileEpilogue end(s, to, selects_instructions);
    const Func result = end.in_pairs([&](const Expr& pair, const Expr& across) -> Expr {
      return s.sum(pair, across, s.down, s.thread, s.work);
    });
    store(s, end, {result}, false, out);
  }
};

/// The layer's first product, with its activation. If it `saves`, two more outputs get the
/// pre-activations of the gate and of the up, which are the same if there is no gate. If it
/// `saves_interleaved`, they get the even and the odd vectors of those rows instead.
template <bool saves>
class MultiplyAndActivate : public Projecting<MultiplyAndActivate<saves>> {
  using Base = Projecting<MultiplyAndActivate>;
  using Base::bias, Base::column_of, Base::expert, Base::kPanelColumns, Base::weight;

 public:
  GeneratorParam<Gate> gate{
      "gate",
      Gate::apart,
      {{"none", Gate::none}, {"apart", Gate::apart}, {"interleaved", Gate::interleaved}}};
  GeneratorInput<Buffer<uint16_t, 3>> up{"up"};
  GeneratorInput<Buffer<float, 2>> up_bias{"up_bias"};
  GeneratorInput<int> kind{"kind"};
  GeneratorInput<float> alpha{"alpha"}, limit{"limit"};
  GeneratorInput<bool> saves_interleaved{"saves_interleaved"};
  GeneratorOutput<Buffer<>> out{"out", std::vector(saves ? 3 : 1, UInt(32)), saves ? 3 : 2};

  void generate() {
    const bool is_interleaved = gate == Gate::interleaved;
    TiledMatmul s = this->cut_into_strips(gate);
    const Expr column = column_of(s);
    const Expr is_up =
        gate == Gate::apart ? s.column / kPanelColumns % 2 == 1 : Halide::Internal::const_false();
    s.right(s.depth, s.column, s.step, s.work) =
        select(is_up, weight(s, up), weight(s, this->weights));
    this->multiply(s, select(is_up, up_bias(column, expert(s)), bias(column, expert(s))));
    require_dense_rows(up, up_bias);

    const auto part = [&](int which) {
      return [&, which](const Expr& pair, const Expr& across) -> Expr {
        constexpr int kPanel = kPanelColumns / 8;
        const Expr skipped = gate == Gate::apart ? (across / kPanel + which) * kPanel : 0;
        return s.sum(pair, across + skipped, s.down, s.thread, s.work);
      };
    };
    const auto activated = [&](const Expr& of_gate, const Expr& of_up) {
      return algorithms::gated_activation(of_gate, of_up, {kind, alpha, limit},
                                          algorithms::sigmoid_on_device);
    };
    TileEpilogue end(s, this->type, this->selects_instructions);
    std::vector<Func> results;
    if (is_interleaved) {
      results = {end.one_by_one(
          [&](const Expr& across) { return activated(part(0)(0, across), part(0)(1, across)); })};
    } else {
      results = {end.in_pairs([&](const Expr& pair, const Expr& across) {
        return activated(part(0)(pair, across), gate == Gate::apart ? part(1)(pair, across) : 1.0f);
      })};
    }
    if (saves && is_interleaved) {
      for (const int odd : {0, 1}) {
        results.push_back(end.in_pairs(
            [&](const Expr& pair, const Expr& across) { return part(0)(pair, 2 * across + odd); }));
      }
    } else if (saves && gate == Gate::apart) {
      const std::array both{end.in_pairs(part(0)), end.in_pairs(part(1))};
      for (const Func& half : end.interleaved(both, saves_interleaved)) results.push_back(half);
    } else if (saves) {
      results.insert(results.end(), 2, end.in_pairs(part(0)));
    }
    this->store(s, end, results, true, out);
    schedules::cuda::by_activation(end.stages.front(), kind);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Multiply, tiled_matmul)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MultiplyAndActivate<false>, tiled_gated_matmul)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MultiplyAndActivate<true>, tiled_saving_matmul)
