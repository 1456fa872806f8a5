# The matrix units' paths, on any x86-64 machine. The test programs are linked again, with stand-ins
# for those paths' kernels ahead of the library: the same generators, built for a plainer target.

halmoe_need_googletest()
include(GoogleTest)
include(../StandIns.cmake)

foreach(function IN ITEMS matmul_bf16_dot_only_avx512_bf16 matmul_pairs_only_avx512
                          pack_pairs_only_avx512 transpose_pairs_0_avx512 transpose_pairs_1_avx512
                          activate_to_bf16_only_avx512 widen_pairs_only_avx512)
  halmoe_stand_in(vectors ${function})
endforeach()
foreach(function IN ITEMS matmul_amx_16_amx matmul_amx_32_amx matmul_amx_swapped_only_amx)
  halmoe_stand_in(tiles ${function})
  halmoe_stand_in(loops ${function} selects_tiles=false)
endforeach()
add_custom_target(halmoe_stand_ins DEPENDS ${vectors} ${tiles} ${loops})

add_library(halmoe_emulated_machine OBJECT machine_test.cpp tiles.cpp)
target_link_libraries(halmoe_emulated_machine PUBLIC halmoe_reference GTest::gtest_main)

function(halmoe_emulated_tests program prefix kernels filter)
  add_executable(${program} ${vectors} ${${kernels}})
  add_dependencies(${program} halmoe_stand_ins)
  target_link_libraries(${program} PRIVATE halmoe_emulated_machine ${ARGN})
  gtest_discover_tests(${program} TEST_PREFIX ${prefix}. TEST_FILTER ${filter}
                       DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endfunction()

halmoe_emulated_tests(halmoe_emulated_tests EmulatedTiles tiles
                      "EmulatedMachine.*:Layer.*/amx:Backward.*/amx:Packed.*/amx:*Mm*/amx:Precisions.*/amx:Quantized.*/amx:Precisions.*_bf16"
                      halmoe_test_cases)
halmoe_emulated_tests(halmoe_emulated_promise_tests EmulatedTiles tiles
                      "*/*mm*_amx:*/moe*_amx:*/Experts_amx:*/linear*_amx:*/*mm*_bf16:*/moe*_bf16:*/Experts_*_bf16:*/linear*_bf16"
                      halmoe_promise_cases halmoe_operations)
# The algorithm and the schedule are a correct kernel without the pass.
halmoe_emulated_tests(halmoe_tile_loop_tests TileLoops loops "Precisions.*/amx"
                      halmoe_test_cases)

# The pass checks what it replaces.
_halmoe_generator_program(edited_sum.cpp program)
foreach(edit IN ITEMS none scaled subtracted forgotten float16 guarded clamped_depth skipped_row
                      shifted_start activated)
  add_test(NAME AmxPass.${edit}
           COMMAND ${program} -g edited_sum -n ${edit} -o . -e stmt edit=${edit}
                   target=${halmoe_target_amx}-no_asserts-no_bounds_query-large_buffers)
  if(NOT edit STREQUAL "none")
    set_tests_properties(AmxPass.${edit} PROPERTIES
                         PASS_REGULAR_EXPRESSION "cannot select an AMX instruction")
  endif()
endforeach()
