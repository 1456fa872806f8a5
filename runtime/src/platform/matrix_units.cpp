#include "runtime/src/platform/matrix_units.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace halmoe::internal::platform {

#ifdef __x86_64__

MatrixUnits matrix_units() {
  using layouts::Features;
  __builtin_cpu_init();
  // The kernels' target is Zen 4, so Cooper Lake, which lacks VBMI2, is left out.
  if (!__builtin_cpu_supports("avx512bf16") || !__builtin_cpu_supports("avx512vbmi2")) return {};
  // Not every compiler knows AMX by name.
  constexpr unsigned kTilesWithBfloat16 = 1U << 24 | 1U << 22;
  unsigned unused = 0;
  unsigned bits = 0;
  __get_cpuid_count(7, 0, &unused, &unused, &unused, &bits);
  const bool has_amx = (bits & kTilesWithBfloat16) == kTilesWithBfloat16;
  const bool is_amd = __builtin_cpu_is("amd");
  return {.features = Features::avx512_bf16 | (has_amx ? Features::amx : Features::baseline),
          .has_fast_dot_products = is_amd};
}

bool is_tile_state_granted() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  // Asked once, so that every Context of the process gets the same answer.
  static const bool is_granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return is_granted;
}

#else

MatrixUnits matrix_units() {
  return {};
}

bool is_tile_state_granted() {
  return false;
}

#endif

}  // namespace halmoe::internal::platform
