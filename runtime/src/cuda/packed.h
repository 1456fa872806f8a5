// Packed and quantised weights on a device. The front ends have checked everything but the values
// of ids. Only packing, `unpack` and `cache_counts` may wait for the stream, so every other call
// can be captured in a graph.
#pragma once

#include "halmoe/unpack.h"
#include "runtime/src/core/arguments/adapters.h"
#include "runtime/src/core/arguments/layer_batch.h"
#include "runtime/src/core/arguments/linear_arguments.h"

namespace halmoe::internal::cuda {

/// A copy of `source` on the call's device, in a class that derives from `form` and adds memory.
/// `source` is floats or quantised, on the host or on that device, and only on the host a list. Its
/// memory may be gone once this returns. On the host it may be unaligned.
std::shared_ptr<const PackedState> pack(Call& call, const WeightSet& source,
                                        const PackedState& form);
/// On the device.
int64_t bytes_of(const PackedState& weights);
/// For weights that have `cache_slots`.
CacheCounts cache_counts(Call& call, const PackedState& weights);

/// The outputs are on the host.
std::optional<UnpackedLayout> unpacked_layout(const PackedState& state);
void unpack(Call& call, const PackedState& state, const Tensor& out);
void unpack(Call& call, const PackedState& state, const UnpackedPlanes& out);

/// What an Experts holds on a device: all of a layer's weights, with its biases and its spec.
class PackedLayer;

/// As `pack`, with the biases where the weights are. Weights that are packed already are on the
/// call's device, and are shared.
std::shared_ptr<const PackedLayer> pack_layer(Call& call, const WeightsInPlace& source,
                                              const Placement& placement);
int64_t bytes_of(const PackedLayer& layer);
CacheCounts cache_counts(Call& call, const PackedLayer& layer);

/// A layer's input matrices and then its down, which share its memory and its cache.
struct LentMatrices {
  std::vector<std::shared_ptr<const PackedState>> states;
  /// Whether packing has made one matrix of a concatenated gate and up, whose rows alternate.
  bool is_paired = false;
};
LentMatrices matrices_of(const PackedLayer& layer, const Placement& placement);
/// The gate (0) or the up (1) of a lent matrix that has both, for `unpack` alone.
std::shared_ptr<const PackedState> half_of(const Checker& check, const PackedState& paired,
                                           int parity);

void moe(Call& call, const PackedLayer& layer, const Batch& batch, const Adapters& adapters);
/// `batch.out` holds at most `x` and `weights`.
void moe_backward(Call& call, const PackedLayer& layer, const BackwardBatch& batch,
                  const Adapters& adapters);

/// For a layer of which at least one weight is quantised or packed. All are on the call's device.
void moe_on_frozen(Call& call, const WeightsInPlace& layer, const Batch& batch);
/// `batch.out` may also hold the gradients of the biases, and of the weights that are floats.
void moe_backward_on_frozen(Call& call, const WeightsInPlace& layer, const BackwardBatch& batch);

/// For a `given.w` that is quantised or packed, on the call's device.
void linear_on_frozen(Call& call, const LinearArguments& given, const Tensor& out);
/// `out` holds at most `x` and `bias`.
void linear_backward_on_frozen(Call& call, const LinearArguments& given, const ConstTensor& grad,
                               const LinearGradients& out);

}  // namespace halmoe::internal::cuda
