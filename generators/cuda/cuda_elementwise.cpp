// Conversion and activation on a device. Buffers have their fastest axis first.

#include "generators/algorithms/activation_backward.h"
#include "generators/cuda/support.h"
#include "schedules/cuda/elementwise.h"

namespace halmoe::generators {
namespace {

/// Also copies and fills. From float32 to float32 it keeps every bit.
class ConvertBox : public Generator<ConvertBox> {
 public:
  DTypeParam to{"to"};
  Input<Buffer<uint16_t, 4>> source{"source"};
  Input<int> source_type{"source_type"};
  Output<Buffer<void, 3>> out{"out"};

  void configure() { out.set_type(storage_type(to)); }

  void generate() {
    Func converted("converted");
    converted(_) = algorithms::narrow(to, any_floats(source, source_type)(_));
    out = converted;
    allow_any_strides(source, out);
    schedules::cuda::elementwise(converted);
    schedules::cuda::finish(get_pipeline());
  }
};

/// What the activation's two passes take. Gating is a matter of the strides of `gate` and `up`.
template <class Kernel>
class Activating : public Generator<Kernel> {
 public:
  DTypeParam type{"type"};
  GeneratorParam<int> wide{"wide", 0};
  GeneratorInput<Buffer<void, 2>> gate{"gate"}, up{"up"};
  GeneratorInput<bool> is_gated{"is_gated"};
  GeneratorInput<int> kind{"kind"};
  GeneratorInput<float> alpha{"alpha"}, limit{"limit"};

 protected:
  void store_as_type(auto&... buffers) { (buffers.set_type(storage_type(type)), ...); }

  Func widened(const Func& stored, const Expr& is_given = Halide::Internal::const_true()) const {
    Func values(stored.name() + "_widened");
    values(_) = select(is_given, algorithms::widen(type, stored(_)), 1.0f);
    return values;
  }

 private:
  friend Kernel;
  Activating() = default;
};

class ActivateRows : public Activating<ActivateRows> {
 public:
  Output<Buffer<void, 2>> out{"out"};

  void configure() { store_as_type(gate, up, out); }

  void generate() {
    const auto stages =
        algorithms::activate(widened(gate), widened(up, is_gated), {kind, alpha, limit});
    Func stored("stored");
    stored(_) = algorithms::narrow(type, stages.out(_));
    out = stored;
    const int lanes = lanes_of(type, wide == 1);
    require_rows_for(lanes, gate, up, out);
    schedules::cuda::activate(stored, kind, lanes);
    schedules::cuda::finish(get_pipeline());
  }
};

/// For wide rows in which the gate and the up take turns. If it `parts` them, two more outputs get
/// the gate and the up.
template <bool parts>
class ActivatePairs : public Generator<ActivatePairs<parts>> {
 public:
  DTypeParam type{"type"};
  GeneratorInput<Buffer<void, 2>> pairs{"pairs"};  // Each is one integer, so that loads are dense.
  GeneratorInput<int> kind{"kind"};
  GeneratorInput<float> alpha{"alpha"}, limit{"limit"};
  GeneratorOutput<Buffer<>>* out = nullptr;

  void configure() {
    const Type stored = storage_type(type);
    pairs.set_type(UInt(2 * stored.bits()));
    out = this->template add_output<Buffer<>>("out", std::vector(parts ? 3 : 1, stored), 2);
  }

  void generate() {
    const Var column("column");
    const Var row("row");
    const int bits = 8 * size_of(type);
    const auto half = [&](int which) {
      return reinterpret(storage_type(type), cast(UInt(bits), pairs(column, row) >> which * bits));
    };
    const Expr gate = half(0);
    const Expr up = half(1);
    const Expr hidden = algorithms::narrow(
        type, algorithms::gated_activation(algorithms::widen(type, gate),
                                           algorithms::widen(type, up), {kind, alpha, limit}));
    Func stored("stored");
    stored(column, row) = parts ? Tuple(hidden, gate, up) : Tuple(hidden);
    *out = stored;
    require_dense_rows(pairs, stored.output_buffers().front());
    schedules::cuda::activate(stored, kind, lanes_of(type, true));
    schedules::cuda::finish(this->get_pipeline());
  }
};

class ActivateRowsBackward : public Activating<ActivateRowsBackward> {
 public:
  Input<Buffer<void, 2>> grad{"grad"};
  Input<Buffer<uint16_t, 2>> weights{"weights"};
  Input<int> weights_type{"weights_type"};
  /// The gradients of the gate and of the up, the hidden rows times their weights, and those alone.
  Output<Buffer<>>* out = nullptr;

  void configure() {
    store_as_type(gate, up, grad);
    out = add_output<Buffer<>>("out", std::vector(4, storage_type(type)), 2);
  }

  void generate() {
    auto stages = algorithms::activate_backward(
        widened(gate), widened(up, is_gated), widened(grad), any_floats(weights, weights_type),
        lambda(Var(), 0.0f), 0, {kind, alpha, limit}, algorithms::sigmoid_on_device);
    const FuncRef terms = stages.terms(stages.column, stages.row);
    const auto narrowed = [&](const Expr& value) { return algorithms::narrow(type, value); };
    Func stored("stored");
    stored(stages.column, stages.row) = {narrowed(terms[0]), narrowed(terms[1]), narrowed(terms[2]),
                                         narrowed(stages.hidden)};
    *out = stored;
    const int lanes = lanes_of(type, wide == 1);
    require_rows_for(lanes, gate, up, grad);
    require_dense_rows(stored.output_buffers().front());
    for (OutputImageParam buffer : stored.output_buffers()) {
      if (lanes == 1) buffer.dim(0).set_stride(Expr());
    }
    allow_any_strides(weights);
    schedules::cuda::activate(stored, kind, lanes);
    schedules::cuda::finish(get_pipeline());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::ConvertBox, convert_box)
HALIDE_REGISTER_GENERATOR(halmoe::generators::ActivateRows, activate_rows)
HALIDE_REGISTER_GENERATOR(halmoe::generators::ActivatePairs<false>, activate_pairs)
HALIDE_REGISTER_GENERATOR(halmoe::generators::ActivatePairs<true>, activate_and_part_pairs)
HALIDE_REGISTER_GENERATOR(halmoe::generators::ActivateRowsBackward, activate_rows_backward)
