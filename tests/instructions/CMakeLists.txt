# The library's own kernels hold the instructions that schedules and passes ask for.

# Kernels for Zen 4's target also run on Intel, which lacks SSE4A. Those with VNNI run on Cascade
# Lake too, which lacks everything in the second list.
set(amd_alone "extrq|insertq")
set(after_cascade_lake "vperm[it]2b|vpermb|vpmultishiftqb|vpmadd52|vpsh[lr]d|vpcompress[bw]"
                       "vpexpand[bw]|vpopcnt|vpshufbitqmb|v?gf2p8|vcvtne|vdpbf16ps|vaes|vpclmul")
list(JOIN after_cascade_lake "|" after_cascade_lake)

function(halmoe_expect_instruction kernel isa instruction)
  if(NOT isa IN_LIST halmoe_isas)
    return()
  endif()
  set(absent "${amd_alone}")
  if(isa STREQUAL "avx512_vnni")
    string(APPEND absent "|${after_cascade_lake}")
  endif()
  string(REGEX MATCH "^[a-z0-9]+" mnemonic "${instruction}")
  set(test Instructions.${kernel}_${isa}.${mnemonic})
  add_test(NAME ${test} COMMAND "${CMAKE_OBJDUMP}" --disassemble
           "${PROJECT_BINARY_DIR}/generated/kernels/halmoe_${kernel}_${isa}.o")
  set(absent "\t(${absent})")
  if(isa STREQUAL "avx_vnni")
    # AVX-512 has instructions that start with the byte 62, and those on its mask registers.
    string(APPEND absent "|:\t62 [^\n\t]*\t|%k[0-7]")
  endif()
  set_tests_properties(${test} PROPERTIES PASS_REGULAR_EXPRESSION "[\t ]${instruction}"
                       FAIL_REGULAR_EXPRESSION "${absent}")
endfunction()

halmoe_expect_instruction(matmul_amx_16 amx tdpbf16ps)
halmoe_expect_instruction(matmul_amx_32 amx tdpbf16ps)
halmoe_expect_instruction(matmul_amx_swapped_only amx tdpbf16ps)
halmoe_expect_instruction(matmul_bf16_dot_only avx512_bf16 vdpbf16ps)
get_directory_property(gguf DIRECTORY "${PROJECT_SOURCE_DIR}/generators" DEFINITION gguf)
get_directory_property(integers DIRECTORY "${PROJECT_SOURCE_DIR}/generators" DEFINITION integers)
list(TRANSFORM gguf PREPEND matmul_stored_int8_)
list(TRANSFORM integers PREPEND matmul_blocks_int8_)
foreach(kernel IN LISTS gguf integers)
  halmoe_expect_instruction(${kernel} avx512_vnni vpdpbusd)
  halmoe_expect_instruction(${kernel} neon_dot sdot)
endforeach()
list(FILTER integers EXCLUDE REGEX "_iq[123]")
foreach(kernel IN LISTS integers)
  halmoe_expect_instruction(${kernel} avx_vnni vpdpbusd)
endforeach()

halmoe_expect_instruction(matmul_blocks_int8_q8_0 avx512 "vpmaddubsw [^\n]*zmm")
halmoe_expect_instruction(matmul_blocks_int8_q8_0 avx2 vpmaddubsw)
foreach(isa IN ITEMS avx2 avx512)
  halmoe_expect_instruction(matmul_blocks_int8_iq4_nl ${isa} vpshufb)
  halmoe_expect_instruction(matmul_blocks_q4_0 ${isa} vfmadd)
endforeach()
halmoe_expect_instruction(matmul_blocks_int8_iq4_nl neon tbl)
halmoe_expect_instruction(matmul_blocks_q4_0 neon fmla)

# The pass for look-ups checks what it replaces.
if("avx2" IN_LIST halmoe_isas)
  _halmoe_generator_program(edited_look_up.cpp program)
  foreach(edit IN ITEMS none long_table narrow_vector)
    add_test(NAME LookUpPass.${edit}
             COMMAND ${program} -g edited_look_up -n ${edit} -o . -e stmt edit=${edit}
                     target=${halmoe_target_avx2}-no_asserts-no_bounds_query)
    if(NOT edit STREQUAL "none")
      set_tests_properties(LookUpPass.${edit} PROPERTIES
                           PASS_REGULAR_EXPRESSION "cannot select a byte shuffle")
    endif()
  endforeach()
endif()
