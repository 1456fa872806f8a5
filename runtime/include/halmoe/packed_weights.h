/// @file
/// Weights that are copied once into the kernels' layout.
#pragma once

#include <cstddef>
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
};

/// A copy of weights in the kernels' layout, for `linear`, `moe` and `Experts`. It holds one
/// matrix, or one for each expert, and keeps no reference to the originals. Its layout is private.
/// Immutable, and cheap to copy.
///
/// A Context that uses it must have the vector registers that it was packed for: avx512,
/// avx512_bf16 and amx share theirs.
class PackedWeights {
 public:
  /// Packs `w`, which is [N, K] or [E, N, K], float or quantised. Weights that are packed already
  /// are shared.
  PackedWeights(Context& context, const Weights& w, const PackedWeightsOptions& options = {});

  /// The shape of the weights that were packed.
  [[nodiscard]] const Dims& shape() const;
  /// The precision that they were packed with, if any was given.
  [[nodiscard]] std::optional<Precision> precision() const;
  /// The memory that the packed copy takes.
  [[nodiscard]] std::size_t nbytes() const;

  /// Shares the contents. A move copies too, so that no PackedWeights is ever empty.
  PackedWeights(const PackedWeights&) = default;
  /// Shares the contents of another.
  PackedWeights& operator=(const PackedWeights&) = default;
  ~PackedWeights() = default;

 private:
  friend internal::Access;
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace halmoe
