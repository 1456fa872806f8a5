// Weights that are copied once into the kernels' layout.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "halmoe/context.h"
#include "halmoe/precision.h"
#include "halmoe/tensor.h"

namespace halmoe {

class Weights;

struct PackedWeightsOptions {
  /// Holds for every operation that takes these weights, which may repeat it but not change it.
  std::optional<Precision> precision;
};

/// One matrix, or one for each expert, for `linear`, `moe` and `Experts`. It keeps no reference to
/// the originals, and its layout is private. Immutable, and cheap to copy.
///
/// A Context that uses it must have the vector registers that it was packed for: avx512,
/// avx512_bf16 and amx share theirs.
class PackedWeights {
 public:
  /// `w` is [N, K] or [E, N, K], float or quantised. Weights that are packed already are shared.
  PackedWeights(Context& context, const Weights& w, const PackedWeightsOptions& options = {});

  /// That of `w`.
  [[nodiscard]] const Dims& shape() const;
  [[nodiscard]] std::optional<Precision> precision() const;
  [[nodiscard]] std::size_t nbytes() const;

  // Moves copy, so that no PackedWeights is ever empty.
  PackedWeights(const PackedWeights&) = default;
  PackedWeights& operator=(const PackedWeights&) = default;
  ~PackedWeights() = default;

 private:
  friend internal::Access;
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace halmoe
