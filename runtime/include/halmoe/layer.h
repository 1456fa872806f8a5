/// @file
/// The fused expert layer. With e = expert_ids[t, j], and id -1 skipped:
///
///     out[t] = sum_j weights[t, j] * (down[e] @ act(gate_up[e] @ x[t] + gate_up_bias[e])
///                                     + down_bias[e])
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "halmoe/activation.h"
#include "halmoe/context.h"
#include "halmoe/precision.h"
#include "halmoe/tensor.h"
#include "halmoe/weights.h"

namespace halmoe {

/// The options that belong to a layer, whatever the batch.
struct ExpertsOptions {
  /// The up projection, [E, H, D]. With it, `gate_up` is the gate alone.
  std::optional<Weights> up;
  /// The bias of `gate_up`: [E, 2H] in the order that `gating` gives, or [E, H] without a gate.
  std::optional<ConstTensor> gate_up_bias;
  /// The bias of `down`, [E, D].
  std::optional<ConstTensor> down_bias;
  /// How the rows of `gate_up` divide into gate and up.
  Gating gating = Gating::concat;
  /// The function between the two matmuls.
  Activation activation = Activation::silu;
  /// The factor inside the sigmoid of gpt_oss, and for that alone. It is 1.702 unless given.
  std::optional<float> alpha;
  /// Cuts gate to at most this, and up to within +-this. For gpt_oss it is 7 unless given.
  std::optional<float> limit;
  /// How far activations may be rounded. Unset is that of packed weights, or else bfloat16 for a
  /// bfloat16 `x`, or else float32.
  std::optional<Precision> precision;
  /// As PackedWeightsOptions::batch_invariant. Only Experts reads this and the next two.
  bool batch_invariant = true;
  /// @copydoc PackedWeightsOptions::device
  std::optional<Device> device;
  /// @copydoc PackedWeightsOptions::cache_slots
  std::optional<std::int64_t> cache_slots;
};

/// The options that belong to one call of an Experts.
struct ForwardOptions {
  /// [T, D], such as a shared expert's output. It joins the sum before that is rounded.
  std::optional<ConstTensor> addend;
  /// Receives what moe_backward() needs, as MoeOptions::pre_activations does.
  std::optional<Tensor> pre_activations;
};

/// The options of moe(): ExpertsOptions, less those for packing, and ForwardOptions in one.
struct MoeOptions {
  /// @copydoc ExpertsOptions::up
  std::optional<Weights> up;
  /// @copydoc ExpertsOptions::gate_up_bias
  std::optional<ConstTensor> gate_up_bias;
  /// @copydoc ExpertsOptions::down_bias
  std::optional<ConstTensor> down_bias;
  /// @copydoc ExpertsOptions::gating
  Gating gating = Gating::concat;
  /// @copydoc ExpertsOptions::activation
  Activation activation = Activation::silu;
  /// @copydoc ExpertsOptions::alpha
  std::optional<float> alpha;
  /// @copydoc ExpertsOptions::limit
  std::optional<float> limit;
  /// @copydoc ForwardOptions::addend
  std::optional<ConstTensor> addend;
  /// Receives what `moe_backward` needs: gate_up[e] @ x[t] + gate_up_bias[e] for each assignment,
  /// and zeros for an unrouted one. [T * k, 2H], or [T * k, H] without a gate, of any float type.
  std::optional<Tensor> pre_activations;
  /// @copydoc ExpertsOptions::precision
  std::optional<Precision> precision;
};

/// Runs the expert layer, whose formula is in layer.h, and reads its weights in place. `x` and
/// `out` are [T, D], `expert_ids` and `weights` [T, k], `gate_up` [E, 2H, D] and `down` [E, D, H].
void moe(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
         const ConstTensor& weights, const Weights& gate_up, const Weights& down, const Tensor& out,
         const MoeOptions& options = {});

/// The layer on packed weights: it shares those that are PackedWeights, and packs a copy of the
/// others. By default a token's result has the same bits whatever else is in the batch. Immutable,
/// and cheap to copy.
class Experts {
 public:
  /// Makes the layer from `gate_up` [E, 2H, D] and `down` [E, D, H]. It keeps no reference to the
  /// caller's tensors.
  Experts(Context& context, const Weights& gate_up, const Weights& down,
          const ExpertsOptions& options = {});

  /// Runs the layer on a batch, with the arguments of moe(). The tensors must be on device().
  /// On the CPU, `context` must have the vector registers that the weights were packed for: avx512,
  /// avx512_bf16 and amx share theirs.
  void operator()(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                  const ConstTensor& weights, const Tensor& out,
                  const ForwardOptions& options = {}) const;

  /// E, the number of experts.
  [[nodiscard]] std::int64_t num_experts() const;
  /// D, the width of a token.
  [[nodiscard]] std::int64_t model_width() const;
  /// H, the width between an expert's two matmuls.
  [[nodiscard]] std::int64_t expert_width() const;
  /// @copydoc PackedWeights::batch_invariant
  [[nodiscard]] bool batch_invariant() const;
  /// @copydoc PackedWeights::device
  [[nodiscard]] Device device() const;
  /// @copydoc PackedWeights::cache_slots
  [[nodiscard]] std::optional<std::int64_t> cache_slots() const;
  /// @copydoc PackedWeights::cache_counts
  [[nodiscard]] CacheCounts cache_counts(Context& context) const;
  /// The memory that the packed weights and biases take on their device, shared or not.
  [[nodiscard]] std::size_t nbytes() const;

  /// Shares the contents. A move copies too, so that no Experts is ever empty.
  Experts(const Experts&) = default;
  /// Shares the contents of another.
  Experts& operator=(const Experts&) = default;
  ~Experts() = default;

 private:
  friend internal::Access;
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace halmoe
