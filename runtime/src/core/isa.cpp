#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <array>
#include <cstdlib>

#include "runtime/src/core/checker.h"
#include "runtime/src/core/machine.h"

namespace halmoe {
namespace {

// In the order of Isa.
constexpr std::array<std::string_view, 4> kIsaNames{"baseline", "avx2", "avx512", "neon"};

/// The compiler's test covers the operating system's support too.
bool is_supported(Isa isa) {
#ifdef __aarch64__
  return isa == Isa::neon;
#else
  __builtin_cpu_init();
  // Not every compiler knows F16C by name.
  unsigned unused = 0;
  unsigned features = 0;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (features & bit_F16C) != 0;
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                          __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  return isa == Isa::baseline || (has_avx2 && (isa == Isa::avx2 || has_avx512));
#endif
}

std::optional<Isa> cap_from_environment(const internal::Checker& check) {
  const char* text = std::getenv("HALMOE_ISA");
  if (text == nullptr || *text == '\0') return std::nullopt;
  const auto* found = std::ranges::find(kIsaNames, text);
  check.require(found != kIsaNames.end(), "HALMOE_ISA is '", text,
                "', but must be baseline, avx2, avx512 or neon");
  return static_cast<Isa>(found - kIsaNames.begin());
}

}  // namespace

std::string_view name_of(Isa isa) {
  const auto position = static_cast<std::size_t>(isa);
  return position < kIsaNames.size() ? kIsaNames[position] : "an unknown instruction set";
}

std::vector<Isa> available_isas() {
  using enum Isa;
  std::vector<Isa> isas{HALMOE_BUILT_ISAS};
  std::erase_if(isas, [](Isa isa) { return !is_supported(isa); });
  std::ranges::sort(isas);
  return isas;
}

Isa internal::choose_isa(std::optional<Isa> cap) {
  constexpr Checker kCheck("Context");
  const char* source = cap ? "max_isa" : "HALMOE_ISA";
  if (!cap) cap = cap_from_environment(kCheck);
  std::vector<Isa> isas = available_isas();
  kCheck.require(!isas.empty(), "this build holds no instruction set that this CPU runs");
  if (cap && (cap == Isa::neon) == (isas.front() == Isa::neon)) {
    kCheck.require(isas.front() <= *cap, source, " is ", name_of(*cap),
                   ", but the lowest instruction set in this build is ", name_of(isas.front()));
    std::erase_if(isas, [&](Isa isa) { return isa > *cap; });
  }
  return isas.back();
}

}  // namespace halmoe
