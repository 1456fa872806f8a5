// The layer on packed weights.

#include "runtime/src/cuda/layer.h"

#include "runtime/src/cuda/activation.h"
#include "runtime/src/cuda/fit.h"
#include "runtime/src/cuda/packed/product.h"
#include "runtime/src/cuda/packed/weights.h"
#include "runtime/src/cuda/packed/widened.h"

namespace halmoe::internal::cuda {
namespace {

class PackedForward {
 public:
  PackedForward(Queue& queue, const PackedLayer& layer, DType type, const Chunk& chunk)
      : queue_(queue),
        layer_(layer),
        chunk_(chunk),
        type_(type),
        between_(type == DType::f16 ? DType::f32 : type),
        multiplier_(queue, chunk.routing.ids, std::ssize(chunk.routing.ids), layer.spec.experts,
                    type) {}

  void run() {
    RecordProduct down{.x = hidden_rows(), .weights = layer_.down(), .bias = layer_.down_bias};
    // A hidden value may be too large for float16 where the layer's output is not.
    if (type_ == DType::f16 && !down.x.empty()) {
      const Fitted hidden = fit_each_row(queue_, down.x);
      down.x = hidden.rows;
      down.row_factors = hidden.factors;
    }
    RoutedRows routed = chunk_.routing;
    routed.rows = multiplier_.product(down, chunk_.out.dtype == between_ ? between_ : DType::f32);
    combine(queue_, routed, chunk_.out);
  }

 private:
  [[nodiscard]] RecordProduct projection(int part) const {
    RecordProduct product{chunk_.x, chunk_.routing.top_k, layer_.inputs()[part]};
    if (layer_.input_bias) product.bias = columns_of_part(parts(), *layer_.input_bias, part);
    return product;
  }
  [[nodiscard]] int parts() const { return static_cast<int>(layer_.inputs().size()); }

  Matrix hidden_rows() {
    const LayerSpec& spec = layer_.spec;
    if (type_ != DType::f32 && layer_.gating() == Gating::interleaved && !chunk_.saved &&
        can_fuse(spec.activation)) {
      RecordProduct fused = projection(0);
      fused.activation = &spec;
      return multiplier_.product(fused, between_);
    }
    const DType wanted = chunk_.saved && chunk_.saved->dtype == between_ ? between_ : DType::f32;
    const Matrix first = multiplier_.product(projection(0), wanted);
    const GateAndUp rows = parts() == 1
                               ? GateAndUp::of(first, layer_.gating())
                               : GateAndUp{first, multiplier_.product(projection(1), wanted)};
    if (chunk_.saved) copy_gate_and_up(queue_, rows, *chunk_.saved, spec.gating);
    return activate(queue_, spec, rows);
  }

  Queue& queue_;
  const PackedLayer& layer_;
  const Chunk& chunk_;
  DType type_;
  DType between_;  ///< Of the rows that a product hands on.
  RecordMultiplier multiplier_;
};

void forward(Queue& queue, const PackedLayer& layer, const Batch& batch) {
  const DType type =
      record_operand_type(queue, narrowest_for(batch.x.dtype(), layer.spec.precision), layer.all());
  for_each_chunk(queue, layer.spec, batch, type, [&](const Chunk& chunk) {
    if (!chunk.routing.ids.empty() && layer.spec.experts > 0)
      return PackedForward(queue, layer, type, chunk).run();
    RoutedRows none = chunk.routing;
    none.rows = scratch_matrix(queue, DType::f32, std::ssize(none.ids), chunk.out.columns);
    fill_with_zeros(queue, tensor_of(none.rows));
    if (chunk.saved) fill_with_zeros(queue, tensor_of(*chunk.saved));
    combine(queue, none, chunk.out);
  });
}

void backward(Queue& queue, const PackedLayer& layer, const BackwardBatch& batch) {
  const auto product = [&](int part) {
    return widened_product(part == BackwardWeights::kDown ? layer.down() : layer.inputs()[part]);
  };
  const DType type =
      widened_operand_type(queue, element_count(batch.expert_ids.shape()), layer.spec.experts,
                           narrowest_for(batch.x.dtype(), layer.spec.precision));
  moe_backward(
      queue, {layer.spec, static_cast<int>(layer.inputs().size()), layer.down_bias, type, product},
      batch);
}

}  // namespace

void moe(Call& call, const PackedLayer& layer, const Batch& batch) {
  Queue queue(call);
  forward(queue, layer, batch);
}

void moe_backward(Call& call, const PackedLayer& layer, const BackwardBatch& batch) {
  Queue queue(call);
  backward(queue, layer, batch);
}

void moe_on_frozen(Call& call, const WeightsInPlace& layer, const Batch& batch) {
  Queue queue(call);
  forward(queue, PackedLayer(queue, layer, /*may_pair=*/true), batch);
}

void moe_backward_on_frozen(Call& call, const WeightsInPlace& layer, const BackwardBatch& batch) {
  Queue queue(call);
  // A gate and an up that are floats have a gradient each.
  backward(queue, PackedLayer(queue, layer, /*may_pair=*/false), batch);
}

}  // namespace halmoe::internal::cuda
