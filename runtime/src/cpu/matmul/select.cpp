#include "runtime/src/cpu/matmul/select.h"

#include <algorithm>
#include <stdexcept>

#include "runtime/src/cpu/matmul/units/amx/amx.h"
#include "runtime/src/cpu/matmul/units/bf16_dot/bf16_dot.h"
#include "runtime/src/cpu/matmul/units/fma/fma.h"
#include "runtime/src/cpu/matmul/units/int8_dot/int8_dot.h"

namespace halmoe::internal::cpu {
namespace {

// Packing a tile of floats does not pay under a few rows. AMX reads weights in place under any
// number, if their depth is contiguous.
constexpr std::array kOnFloats{Shortcut{&fma::kOnFloatsInPlace}};
constexpr std::array kOnFloatsBesideAmx{Shortcut{&fma::kOnFloatsInPlace, 4},
                                        Shortcut{&amx::kOnFloatsInPlace}};

// In vector registers, reading blocks in place costs no more than packing, whatever the rows.
constexpr std::array kOnBlocks{Shortcut{&fma::kOnBlocksInPlace}};
constexpr std::array kInt8OnBlocks{Shortcut{&int8_dot::kOnBlocksInPlace}};

// AMX must first decode blocks to bfloat16, which takes as long as this many rows take in vectors.
constexpr int64_t kFewFloatRows = 2;
constexpr int64_t kFewInt8Rows = 16;
// A task rounds its rows to int8 first, which a wide slice of columns repays under more rows.
constexpr int64_t kFewInt8RowsOfExpert = 24;
constexpr std::array kOnBlocksBesideAmx{Shortcut{&fma::kOnBlocksInPlace, kFewFloatRows},
                                        Shortcut{&fma::kOnBlockPanels, kFewFloatRows}};
constexpr std::array kInt8OnBlocksBesideAmx{Shortcut{&int8_dot::kOnBlocksInPlace, kFewInt8Rows},
                                            Shortcut{&int8_dot::kOnBlockPanels, kFewInt8Rows}};
constexpr std::array kInt8OnExpertsBesideAmx{
    Shortcut{&int8_dot::kOnBlocksInPlace, kFewInt8RowsOfExpert},
    Shortcut{&int8_dot::kOnBlockPanels, kFewInt8RowsOfExpert}};

/// Fastest first. A call takes the first that applies, and a task the first of its shortcuts.
constexpr std::array kChoices{
    Choice{&amx::kOnPairPanels},
    Choice{&amx::kOnUnpackedPairs, kOnFloatsBesideAmx},
    Choice{&bf16_dot::kOnPairPanels, kOnFloats},
    Choice{&fma::kOnPairPanels},
    Choice{&fma::kOnPanels, kOnFloats},
    Choice{&amx::kOnBlockPanels, kInt8OnExpertsBesideAmx, /*needs_experts=*/true},
    Choice{&amx::kOnBlockPanels, kInt8OnBlocksBesideAmx},
    Choice{&amx::kOnBlockPanels, kOnBlocksBesideAmx},
    Choice{&int8_dot::kOnBlockPanels, kInt8OnBlocks},
    Choice{&fma::kOnBlockPanels, kOnBlocks},
    Choice{&fma::kOnRaggedBlocks},
};

bool applies(const Choice& choice, Features features, const WeightType& weights, Rounding allowed) {
  const auto suits = [&](const MatmulPath* path) {
    return has(features, path->needs) && allowed.permits(path->rounding);
  };
  const auto serves = [&](const MatmulPath* path) { return (path->serves & weights.kind) != 0; };
  // A shortcut in place says for itself which weights it reads.
  return suits(choice.path) && serves(choice.path) &&
         std::ranges::all_of(choice.shortcuts, [&](const Shortcut& shortcut) {
           return suits(shortcut.path) &&
                  (shortcut.path->packing == nullptr || serves(shortcut.path));
         });
}

/// Whether every task would leave the choice's own path for another on panels. The whole call then
/// does better on that one, with its task sizes, and without rounding rows to bfloat16 first.
bool has_too_few_rows(const Choice& choice, int64_t rows) {
  return std::ranges::any_of(choice.shortcuts, [&](const Shortcut& shortcut) {
    return shortcut.path->packing != nullptr && rows <= shortcut.most_rows;
  });
}

/// Null if the task does best on the choice's own path.
const MatmulPath* shortcut_for(Features features, const Choice& choice, const WeightView& weights,
                               int64_t rows) {
  for (const auto [path, most_rows] : choice.shortcuts) {
    if (rows <= most_rows && (path->packing != nullptr || path->can_read(features, weights, rows)))
      return path;
  }
  return nullptr;
}

}  // namespace

Choice choose(Features features, const WeightType& weights, const Demand& demand) {
  Rounding allowed = demand.allowed;
  for (const Choice& choice : kChoices) {
    if (choice.needs_experts && !demand.has_experts) continue;
    if (!applies(choice, features, weights, allowed)) continue;
    if (demand.batch_invariant) return {choice.path};
    if (!has_too_few_rows(choice, demand.rows)) return choice;
    allowed.to_bfloat16 = false;
  }
  throw std::logic_error("halmoe: no matmul path serves these weights");
}

Choices choose_together(Features features, const std::array<WeightType, kMaxParts>& weights,
                        const Demand& demand) {
  const Choices each{choose(features, weights[0], demand), choose(features, weights[1], demand)};
  if (each[0].staged_type() == each[1].staged_type()) return each;
  Demand in_float32 = demand;
  in_float32.allowed.to_bfloat16 = false;
  return {choose(features, weights[0], in_float32), choose(features, weights[1], in_float32)};
}

Choice choose_exact(Features features, DType weights, DType rows) {
  return choose(features, WeightType::in_place(weights),
                {.allowed = {.to_bfloat16 = rows == DType::bf16}});
}

Choice choose_backward(Features features, std::initializer_list<WeightType> weights,
                       Rounding allowed) {
  const bool is_bfloat16 = std::ranges::all_of(
      weights, [](const WeightType& type) { return type.kind == kBf16InPlace; });
  return choose(features, WeightType::in_place(is_bfloat16 ? DType::bf16 : DType::f32), {allowed});
}

Paths choose_for_task(Features features, const Choices& choices,
                      std::span<const WeightView* const> weights, int64_t rows) {
  // The parts share their staged rows, so they take a shortcut together or not at all.
  Paths paths{};
  for (std::size_t part = 0; part < weights.size(); ++part) {
    paths[part] = shortcut_for(features, choices[part], *weights[part], rows);
    if (paths[part] == nullptr || paths[part] != paths[0])
      return {choices[0].path, choices[1].path};
  }
  return paths;
}

}  // namespace halmoe::internal::cpu
