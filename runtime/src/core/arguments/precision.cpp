#include "runtime/src/core/arguments/precision.h"

#include <array>

namespace halmoe::internal {
namespace {

const char* describe(std::optional<Precision> precision) {
  constexpr std::array kNames{"precision float32", "precision bfloat16", "precision int8"};
  return precision ? kNames[static_cast<int>(*precision)] : "the default precision";
}

}  // namespace

std::optional<Precision> agreed_precision(const Checker& check, std::optional<Precision> given,
                                          std::initializer_list<const WeightSet*> weights) {
  check.require(given <= Precision::int8, "precision is unknown");
  const WeightSet* first = nullptr;
  for (const WeightSet* weight : weights) {
    if (!weight->packed()) continue;
    if (first == nullptr) first = weight;
    const std::optional<Precision> own = weight->packed()->precision;
    check.require(!given || given == own, weight->name(), " was packed with ", describe(own),
                  ", but the call asks for ", describe(given));
    check.require(own == first->packed()->precision, weight->name(), " was packed with ",
                  describe(own), ", but ", first->name(), " with ",
                  describe(first->packed()->precision));
  }
  return first != nullptr ? first->packed()->precision : given;
}

}  // namespace halmoe::internal
