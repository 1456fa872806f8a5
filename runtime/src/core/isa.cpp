#include <array>

#include "runtime/src/core/checker.h"
#include "runtime/src/core/machine.h"
#include "runtime/src/platform/environment.h"
#include "runtime/src/platform/matrix_units.h"
#include "runtime/src/platform/vector_units.h"

namespace halmoe {
namespace {

namespace platform = internal::platform;
using layouts::Features;

struct Level {
  Isa isa;
  std::string_view name;
  std::string_view architecture;
  Isa parent;
  Features adds;
};

constexpr std::array kLevels{
#define HALMOE_TARGET(name, c_name, architecture, parent, ...) \
  Level{Isa::name, #name, #architecture, Isa::parent, Features::name},
#include "layouts/targets.def"
#undef HALMOE_TARGET
};

const Level* level_of(Isa isa) {
  return std::ranges::find(kLevels, isa, &Level::isa);
}

bool is_built(Isa isa) {
  using enum Isa;
  constexpr std::array kBuilt{HALMOE_BUILT_ISAS};
  return std::ranges::find(kBuilt, isa) != kBuilt.end();
}

/// AMX is asked for last, because the request changes the whole process.
bool is_available(const Level& level) {
  static const Features present = platform::vector_features() | platform::matrix_units().features;
  return is_built(level.isa) && has(present, level.adds) &&
         (level.isa != Isa::amx || platform::is_tile_state_granted());
}

std::optional<Isa> cap_from_environment(const internal::Checker& check) {
  const std::string_view text = platform::environment_variable("HALMOE_ISA");
  if (text.empty()) return std::nullopt;
  const auto* found = std::ranges::find(kLevels, text, &Level::name);
  std::string names;
  for (const Level& level : kLevels) names.append(" ").append(level.name);
  check.require(found != kLevels.end(), "HALMOE_ISA is '", text, "', but must be one of", names);
  return found->isa;
}

}  // namespace

std::string_view name_of(Isa isa) {
  const Level* found = level_of(isa);
  return found != kLevels.end() ? found->name : "an unknown instruction set";
}

std::vector<Isa> available_isas() {
  std::vector<Isa> isas;
  for (const Level& level : kLevels) {
    if (is_available(level)) isas.push_back(level.isa);
  }
  return isas;
}

internal::InstructionSet internal::choose_isa(std::optional<Isa> cap) {
  constexpr Checker kCheck("Context");
  const char* source = cap ? "max_isa" : "HALMOE_ISA";
  if (!cap) cap = cap_from_environment(kCheck);
  const auto* lowest = std::ranges::find_if(kLevels, is_available);
  kCheck.require(lowest != kLevels.end(), "this build holds no instruction set that this CPU runs");
  const Level* highest = cap ? level_of(*cap) : kLevels.end();
  if (highest != kLevels.end() && highest->architecture != lowest->architecture)
    highest = kLevels.end();
  kCheck.require(lowest <= highest, source, " is ", name_of(cap.value_or(lowest->isa)),
                 ", but the lowest instruction set in this build is ", lowest->name);

  static const bool has_fast_dot_products = platform::matrix_units().has_fast_dot_products;
  const auto is_allowed = [&](const Level& level) {
    // Slow dot products run only for a caller who names them.
    const bool is_slow =
        level.isa == Isa::avx512_bf16 && !has_fast_dot_products && highest != &level;
    return &level <= highest && !is_slow && is_available(level);
  };
  const Level* best = lowest;
  for (const Level& level : kLevels) {
    if (is_allowed(level)) best = &level;
  }
  InstructionSet chosen{best->isa, best->adds};
  for (const Level* level = best; level->parent != level->isa;) {
    level = level_of(level->parent);
    if (is_allowed(*level)) chosen.features = chosen.features | level->adds;
  }
  return chosen;
}

}  // namespace halmoe
