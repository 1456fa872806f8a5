/// @file
/// Weights that are copied once into the kernels' layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "halmoe/context.h"
#include "halmoe/precision.h"
#include "halmoe/tensor.h"

namespace halmoe {

class Weights;

/// How to make a PackedWeights.
struct PackedWeightsOptions {
  /// How far activations may be rounded. It holds for every operation that takes these weights,
  /// which may repeat it but not change it.
  std::optional<Precision> precision;
  /// Whether a row's result has the same bits whatever else is in the batch. False lets each call
  /// take the fastest path for its rows. A call's bits repeat either way.
  bool batch_invariant = true;
  /// Where the packed copy lives and runs. Unset is where the weights are. Weights on the host can
  /// be packed straight onto a CUDA device.
  std::optional<Device> device;
  /// On CUDA: all experts stay packed in pinned host memory, and the device holds this many at a
  /// time, which may be 0. Results have the same bits. Unset keeps them all on the device.
  std::optional<std::int64_t> cache_slots;
};

/// How often a cache of experts has held the ones that calls picked. An expert counts once in a
/// call, however many tokens pick it.
struct CacheCounts {
  std::int64_t hits = 0;    ///< Experts that were on the device.
  std::int64_t misses = 0;  ///< Experts that were read from the host.
};

/// A copy of weights in the kernels' layout, for `linear`, `moe` and `Experts`. It holds one
/// matrix, or one for each expert, and keeps no reference to the originals. Its layout is private.
/// Immutable, and cheap to copy.
///
/// On the CPU, a Context that uses it must have the vector registers that it was packed for:
/// avx512, avx512_bf16 and amx share theirs.
class PackedWeights {
 public:
  /// Packs `w`, which is [N, K] or [E, N, K], float or quantised. Weights that are packed already
  /// are shared, and `options` must then agree with theirs.
  PackedWeights(Context& context, const Weights& w, const PackedWeightsOptions& options = {});

  /// The shape of the weights that were packed.
  [[nodiscard]] const Dims& shape() const;
  /// The precision that they were packed with, if any was given.
  [[nodiscard]] std::optional<Precision> precision() const;
  /// Whether a row's result has the same bits in any batch.
  [[nodiscard]] bool batch_invariant() const;
  /// Where they run.
  [[nodiscard]] Device device() const;
  /// How many experts the device holds at a time, if they are paged. It is at most E.
  [[nodiscard]] std::optional<std::int64_t> cache_slots() const;
  /// The counts since packing, or zeros without a cache. It waits for the context's stream.
  [[nodiscard]] CacheCounts cache_counts(Context& context) const;
  /// The memory that the packed copy takes on its device.
  [[nodiscard]] std::size_t nbytes() const;

  /// Shares the contents. A move copies too, so that no PackedWeights is ever empty.
  PackedWeights(const PackedWeights&) = default;
  /// Shares the contents of another.
  PackedWeights& operator=(const PackedWeights&) = default;
  ~PackedWeights() = default;

 private:
  friend internal::Access;
  struct State;
  explicit PackedWeights(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace halmoe
