#include "runtime/src/platform/vector_units.h"

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace halmoe::internal::platform {

using layouts::Features;

// The compiler's tests cover the operating system's support too.
Features vector_features() {
#ifdef __aarch64__
  const bool has_dot_products = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  return Features::neon | (has_dot_products ? Features::neon_dot : Features::baseline);
#else
  __builtin_cpu_init();
  // The AVX2 target is all of Haswell. Not every compiler knows F16C, MOVBE and LZCNT by name.
  unsigned unused = 0;
  unsigned basic = 0;
  unsigned extended = 0;
  __get_cpuid(1, &unused, &unused, &basic, &unused);
  __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
                        __builtin_cpu_supports("popcnt") && (basic & bit_F16C) != 0 &&
                        (basic & bit_MOVBE) != 0 && (extended & bit_LZCNT) != 0;
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                          __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  if (!has_avx2) return Features::baseline;
  unsigned of_leaf_7_1 = 0;
  __get_cpuid_count(7, 1, &of_leaf_7_1, &unused, &unused, &unused);
  constexpr unsigned kAvxVnni = 1U << 4;
  const auto bit = [](bool is_set, Features feature) {
    return is_set ? feature : Features::baseline;
  };
  return Features::avx2 | bit((of_leaf_7_1 & kAvxVnni) != 0, Features::avx_vnni) |
         bit(has_avx512, Features::avx512) |
         bit(has_avx512 && __builtin_cpu_supports("avx512vnni"), Features::avx512_vnni);
#endif
}

}  // namespace halmoe::internal::platform
