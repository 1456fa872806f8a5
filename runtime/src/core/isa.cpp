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
  Features adds;
};

/// Within an architecture, each level may use all that come before it.
constexpr std::array kLevels{Level{Isa::baseline, "baseline", Features::baseline},
                             Level{Isa::avx2, "avx2", Features::avx2},
                             Level{Isa::avx512, "avx512", Features::avx512},
                             Level{Isa::avx512_vnni, "avx512_vnni", Features::avx512_vnni},
                             Level{Isa::avx512_bf16, "avx512_bf16", Features::avx512_bf16},
                             Level{Isa::amx, "amx", Features::amx},
                             Level{Isa::neon, "neon", Features::neon},
                             Level{Isa::neon_dot, "neon_dot", Features::neon_dot}};

bool is_of_arm(Isa isa) {
  return isa == Isa::neon || isa == Isa::neon_dot;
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
  check.require(
      found != kLevels.end(), "HALMOE_ISA is '", text,
      "', but must be baseline, avx2, avx512, avx512_vnni, avx512_bf16, amx, neon or neon_dot");
  return found->isa;
}

}  // namespace

std::string_view name_of(Isa isa) {
  const auto* found = std::ranges::find(kLevels, isa, &Level::isa);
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
  const bool is_capped = cap && is_of_arm(*cap) == is_of_arm(lowest->isa);
  const auto* highest = is_capped ? std::ranges::find(kLevels, *cap, &Level::isa) : kLevels.end();
  kCheck.require(lowest <= highest, source, " is ", name_of(cap.value_or(lowest->isa)),
                 ", but the lowest instruction set in this build is ", lowest->name);

  static const bool has_fast_dot_products = platform::matrix_units().has_fast_dot_products;
  InstructionSet chosen{lowest->isa, Features::baseline};
  for (const Level& level : kLevels) {
    // Slow dot products run only for a caller who names them.
    const bool is_slow =
        level.isa == Isa::avx512_bf16 && !has_fast_dot_products && highest != &level;
    if (&level > highest || is_slow || !is_available(level)) continue;
    chosen = {level.isa, chosen.features | level.adds};
  }
  return chosen;
}

}  // namespace halmoe
