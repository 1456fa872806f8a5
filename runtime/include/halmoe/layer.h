// The fused expert layer. With e = expert_ids[t, j], and id -1 skipped:
//
//   out[t] = sum_j weights[t, j] * (down[e] @ act(gate_up[e] @ x[t] + gate_up_bias[e])
//                                   + down_bias[e])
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

struct ExpertsOptions {
  /// [E, H, D]. With it, `gate_up` is the gate alone.
  std::optional<Weights> up;
  /// [E, 2H], in the order that `gating` gives; [E, H] without a gate.
  std::optional<ConstTensor> gate_up_bias;
  /// [E, D].
  std::optional<ConstTensor> down_bias;
  Gating gating = Gating::concat;
  Activation activation = Activation::silu;
  /// For gpt_oss alone, where it is 1.702 unless given.
  std::optional<float> alpha;
  /// Cuts gate to at most this, and up to within +-this. For gpt_oss it is 7 unless given.
  std::optional<float> limit;
  /// Rounds the activations that meet quantised weights of under 8 bits to int8, with a scale for
  /// every 16 or 32. That is faster, and adds an error of about 1%.
  bool int8_activations = false;
  /// Unset is that of packed weights, or else bfloat16 for a bfloat16 `x`, or else float32. It
  /// excludes `int8_activations`.
  std::optional<Precision> precision;
};

struct ForwardOptions {
  /// [T, D]. Joins the sum before it is rounded.
  std::optional<ConstTensor> addend;
  /// As in MoeOptions.
  std::optional<Tensor> pre_activations;
};

/// ExpertsOptions and ForwardOptions in one.
struct MoeOptions {
  std::optional<Weights> up;
  std::optional<ConstTensor> gate_up_bias;
  std::optional<ConstTensor> down_bias;
  Gating gating = Gating::concat;
  Activation activation = Activation::silu;
  std::optional<float> alpha;
  std::optional<float> limit;
  std::optional<ConstTensor> addend;
  /// Receives what `moe_backward` needs: gate_up[e] @ x[t] + gate_up_bias[e] for each assignment,
  /// and zeros for an unrouted one. [T * k, 2H], or [T * k, H] without a gate, of any float type.
  std::optional<Tensor> pre_activations;
  bool int8_activations = false;
  std::optional<Precision> precision;
};

/// Runs the layer on weights where they lie. `x` and `out` are [T, D], `expert_ids` and `weights`
/// [T, k], `gate_up` [E, 2H, D] and `down` [E, D, H].
void moe(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
         const ConstTensor& weights, const Weights& gate_up, const Weights& down, const Tensor& out,
         const MoeOptions& options = {});

/// The layer on packed weights: it shares those that are PackedWeights, and packs a copy of the
/// others. A token's result has the same bits whatever else is in the batch. Immutable, and cheap
/// to copy.
class Experts {
 public:
  Experts(Context& context, const Weights& gate_up, const Weights& down,
          const ExpertsOptions& options = {});

  /// `context` must have the vector registers that the weights were packed for: avx512,
  /// avx512_bf16 and amx share theirs.
  void operator()(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                  const ConstTensor& weights, const Tensor& out,
                  const ForwardOptions& options = {}) const;

  [[nodiscard]] std::int64_t num_experts() const;
  [[nodiscard]] std::int64_t model_width() const;   ///< D
  [[nodiscard]] std::int64_t expert_width() const;  ///< H
  /// The memory that the packed weights and biases take, shared or not.
  [[nodiscard]] std::size_t nbytes() const;

  // Moves copy, so that no Experts is ever empty.
  Experts(const Experts&) = default;
  Experts& operator=(const Experts&) = default;
  ~Experts() = default;

 private:
  friend internal::Access;
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace halmoe
