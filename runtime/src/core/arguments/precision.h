// The check of `precision` against that of packed weights.
#pragma once

#include <initializer_list>
#include <optional>

#include "runtime/src/core/arguments/weight_set.h"

namespace halmoe::internal {

/// The precision of a call: that of its packed weights, or else the one that is `given`. Throws if
/// any two differ.
std::optional<Precision> agreed_precision(const Checker& check, std::optional<Precision> given,
                                          std::initializer_list<const WeightSet*> weights);

}  // namespace halmoe::internal
