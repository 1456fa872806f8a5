// The layer on packed weights.

#include "runtime/src/cuda/layer.h"

#include "runtime/src/cuda/activation.h"
#include "runtime/src/cuda/adapter.h"
#include "runtime/src/cuda/matmul/fit.h"
#include "runtime/src/cuda/packed/product.h"
#include "runtime/src/cuda/packed/weights.h"
#include "runtime/src/cuda/packed/widened.h"

namespace halmoe::internal::cuda {
namespace {

class PackedForward {
 public:
  PackedForward(Queue& queue, const PackedLayer& layer, const Adapters& adapters, DType type,
                const Chunk& chunk)
      : queue_(queue),
        layer_(layer),
        adapters_(adapters),
        chunk_(chunk),
        type_(type),
        between_(type == DType::f16 ? DType::f32 : type),
        multiplier_(queue, chunk.routing.ids, std::ssize(chunk.routing.ids), layer.spec.experts,
                    type) {}

  void run() {
    const Matrix hidden = hidden_rows();
    RecordProduct down{.x = hidden, .weights = layer_.down(), .bias = layer_.down_bias};
    // A hidden value may be too large for float16 where the layer's output is not.
    if (type_ == DType::f16 && !down.x.empty()) {
      const Fitted fitted = fit_each_row(queue_, hidden);
      down.x = fitted.rows;
      down.row_factors = fitted.factors;
    }
    RoutedRows routed = chunk_.routing;
    routed.rows = multiplier_.product(down, chunk_.out.dtype == between_ ? between_ : DType::f32);
    if (adapters_.down) add_adapter(for_adapters(), *adapters_.down, hidden, 1, routed.rows);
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
    const std::optional<Matrix>& saved = chunk_.saved;
    const bool is_interleaved = layer_.gating() == Gating::interleaved;
    const bool is_adapted = adapters_.gate_up || adapters_.up;
    if (type_ != DType::f32 && is_interleaved && !saved && !is_adapted &&
        can_fuse(spec.activation)) {
      RecordProduct fused = projection(0);
      fused.activation = &spec;
      return multiplier_.product(fused, between_);
    }
    const bool may_round = saved ? saved->dtype == between_ : is_adapted;
    const DType type = may_round ? between_ : DType::f32;
    const bool is_paired = layer_.gating() != spec.gating;
    const bool is_in_place = saved && saved->dtype == type && !is_paired;
    const Matrix projected =
        is_in_place
            ? *saved
            : scratch_matrix(queue_, type, std::ssize(chunk_.routing.ids), spec.projected_width());
    project(projected, is_paired);
    if (is_paired) return activate_pairs(queue_, spec, projected, saved);
    if (saved && !is_in_place) convert(queue_, tensor_of(projected), tensor_of(*saved));
    return is_interleaved ? activate_pairs(queue_, spec, projected, {})
                          : activate(queue_, spec, GateAndUp::of(projected, spec.gating));
  }

  /// In the order of the packed columns.
  void project(const Matrix& out, bool is_paired) {
    for (int part = 0; part < parts(); ++part)
      multiplier_.product(projection(part), tensor_of(columns_of_part(parts(), out, part)));
    for (const auto& [adapter, columns] : on_inputs(adapters_)) {
      if (is_paired) {
        add_adapter(for_adapters(), paired(for_adapters(), adapter, columns, out.columns), chunk_.x,
                    chunk_.routing.top_k, out);
      } else {
        add_adapter(for_adapters(), adapter, chunk_.x, chunk_.routing.top_k,
                    out.column_block(columns));
      }
    }
  }

  /// It shares the sort. An adapter's narrow rows could overflow float16.
  Multiplier& for_adapters() {
    if (!for_adapters_) {
      multiplier_.groups().sorted();
      for_adapters_.emplace(multiplier_.groups(), between_);
    }
    return *for_adapters_;
  }

  Queue& queue_;
  const PackedLayer& layer_;
  const Adapters& adapters_;
  const Chunk& chunk_;
  DType type_;
  DType between_;  ///< Of the rows that a product hands on.
  RecordMultiplier multiplier_;
  std::optional<Multiplier> for_adapters_;
};

void forward(Queue& queue, const PackedLayer& layer, const Batch& batch,
             const Adapters& adapters = {}) {
  const DType type =
      record_operand_type(queue, narrowest_for(batch.x.dtype(), layer.spec.precision), layer.all());
  for_each_chunk(queue, layer.spec, batch, type, [&](const Chunk& chunk) {
    if (!chunk.routing.ids.empty() && layer.spec.experts > 0)
      return PackedForward(queue, layer, adapters, type, chunk).run();
    RoutedRows none = chunk.routing;
    none.rows = scratch_matrix(queue, DType::f32, std::ssize(none.ids), chunk.out.columns);
    fill_with_zeros(queue, tensor_of(none.rows));
    if (chunk.saved) fill_with_zeros(queue, tensor_of(*chunk.saved));
    combine(queue, none, chunk.out);
  });
}

void backward(Queue& queue, const PackedLayer& layer, const BackwardBatch& batch,
              const Adapters& adapters = {}) {
  const auto product = [&](int part, std::span<const Stack> below) {
    return widened_product(part == BackwardWeights::kDown ? layer.down() : layer.inputs()[part],
                           below);
  };
  const DType type =
      widened_operand_type(queue, element_count(batch.expert_ids.shape()), layer.spec.experts,
                           narrowest_for(batch.x.dtype(), layer.spec.precision));
  moe_backward(queue,
               {layer.spec, static_cast<int>(layer.inputs().size()), layer.down_bias, type, product,
                adapters},
               batch);
}

}  // namespace

void moe(Call& call, const PackedLayer& layer, const Batch& batch, const Adapters& adapters) {
  Queue queue(call);
  forward(queue, layer, batch, adapters);
}

void moe_backward(Call& call, const PackedLayer& layer, const BackwardBatch& batch,
                  const Adapters& adapters) {
  Queue queue(call);
  backward(queue, layer, batch, adapters);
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
