# Turns HALMOE_ISAS into halmoe_isas (best first) and a Halide target for each.
# halmoe_vector_isas are those that most kernels are built for.
# Each is a library of its own, because Halide's multi-target dispatch cannot be capped.

if(Halide_CMAKE_TARGET MATCHES "^x86-64-linux")
  set(known_isas amx avx512_bf16 avx512_vnni avx512 avx2 baseline)
elseif(Halide_CMAKE_TARGET MATCHES "^arm-64-linux")
  set(known_isas neon_dot neon)
else()
  message(FATAL_ERROR "halmoe builds for Linux on x86-64 and AArch64, not ${Halide_CMAKE_TARGET}")
endif()

set(halmoe_target_neon "${Halide_CMAKE_TARGET}")
set(halmoe_target_neon_dot "${halmoe_target_neon}-arm_dot_prod")
set(halmoe_target_baseline "${Halide_CMAKE_TARGET}")
set(halmoe_target_avx2 "${Halide_CMAKE_TARGET}-sse41-avx-avx2-fma-f16c")
set(halmoe_target_avx512 "${halmoe_target_avx2}-avx512-avx512_skylake")
set(halmoe_target_avx512_bf16 "${halmoe_target_avx512}-avx512_cannonlake-avx512_zen4")
# Halide has no target with VNNI alone. A test holds these kernels to Cascade Lake's instructions.
set(halmoe_target_avx512_vnni "${halmoe_target_avx512_bf16}")
set(halmoe_target_amx "${halmoe_target_avx512_bf16}-avx512_sapphirerapids")
# PTX, which the driver compiles for any card from Volta on. Halide needs no toolkit to write it.
set(halmoe_target_cuda "${Halide_CMAKE_TARGET}-cuda-cuda_capability_70")

if(HALMOE_ISAS STREQUAL "all" OR (HALMOE_ISAS STREQUAL "host" AND "neon" IN_LIST known_isas))
  set(halmoe_isas ${known_isas})
elseif(HALMOE_ISAS STREQUAL "host")
  file(STRINGS /proc/cpuinfo cpu_flags REGEX "^flags" LIMIT_COUNT 1)
  if(cpu_flags MATCHES " avx512bw")
    set(halmoe_isas avx512)
    if(cpu_flags MATCHES " avx512_vnni")
      list(PREPEND halmoe_isas avx512_vnni)
    endif()
    if(cpu_flags MATCHES " avx512_bf16")
      list(PREPEND halmoe_isas avx512_bf16)
    endif()
    if(cpu_flags MATCHES " amx_bf16")
      list(PREPEND halmoe_isas amx)
    endif()
  elseif(cpu_flags MATCHES " avx2")
    set(halmoe_isas avx2)
  else()
    set(halmoe_isas baseline)
  endif()
else()
  set(halmoe_isas "")
  foreach(isa IN LISTS known_isas)
    # The matrix units, which come first, leave all but the matmul to AVX-512 or Neon.
    if(isa IN_LIST HALMOE_ISAS OR (isa MATCHES "^(avx512|neon)$" AND halmoe_isas))
      list(APPEND halmoe_isas ${isa})
    endif()
  endforeach()
  set(unknown_isas ${HALMOE_ISAS})
  list(REMOVE_ITEM unknown_isas ${known_isas})
  if(unknown_isas OR NOT halmoe_isas)
    message(FATAL_ERROR
      "HALMOE_ISAS is '${HALMOE_ISAS}', but must be all, host, or some of ${known_isas}")
  endif()
endif()

# The lowering passes rely on one release's internals.
if(NOT Halide_VERSION MATCHES "^21\\.")
  message(WARNING "Halide ${Halide_VERSION} is not 21, so halmoe leaves out its AMX path and its "
                  "software prefetch. Results stay right, but matmuls are slower.")
  list(REMOVE_ITEM halmoe_isas amx)
endif()
set(halmoe_vector_isas ${halmoe_isas})
list(REMOVE_ITEM halmoe_vector_isas amx avx512_bf16 avx512_vnni neon_dot)
message(STATUS "halmoe instruction sets: ${halmoe_isas}")
