# The CUDA kernels' code, and the pass that selects their tensor-core instructions.

halmoe_need_googletest()
include(GoogleTest)
include(../StandIns.cmake)

find_program(HALMOE_PTXAS ptxas PATHS /usr/local/cuda/bin)
get_property(objects GLOBAL PROPERTY halmoe_kernel_outputs)
list(FILTER objects INCLUDE REGEX "_cuda\\.o$")
list(JOIN objects "\",\n\"" objects)
file(CONFIGURE OUTPUT cuda_objects.inc CONTENT "\"${objects}\"\n")
add_executable(halmoe_ptx_tests ptx_test.cpp)
target_include_directories(halmoe_ptx_tests SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_definitions(halmoe_ptx_tests PRIVATE
  HALMOE_PTXAS="$<$<BOOL:${HALMOE_PTXAS}>:${HALMOE_PTXAS}>")
target_link_libraries(halmoe_ptx_tests PRIVATE halmoe::halmoe GTest::gtest_main)
gtest_discover_tests(halmoe_ptx_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# On a device: the algorithm and the schedule are a correct kernel without the pass.
foreach(kernel IN ITEMS matmul_mma_bf16_0_bf16 matmul_mma_bf16_1_bf16 gated_matmul_mma_bf16_0_0
                        gated_matmul_mma_bf16_1_1 wgrad_mma_bf16_bf16)
  halmoe_stand_in(plain cuda_tiled_${kernel}_cuda selects_instructions=false)
endforeach()
add_executable(halmoe_plain_tile_tests ${plain})
target_link_libraries(halmoe_plain_tile_tests PRIVATE halmoe_promise_cases halmoe_operations)
gtest_discover_tests(halmoe_plain_tile_tests TEST_PREFIX PlainTiles.
                     TEST_FILTER "OnDevice.AnySizes*mm*:OnDevice.AnySizes*moe*"
                     PROPERTIES ENVIRONMENT HALMOE_TENSOR_CORES=mma
                     DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# The pass checks what it replaces.
_halmoe_generator_program(edited_tile.cpp program)
foreach(edit IN ITEMS none scaled subtracted forgotten float16 guarded skipped_row reversed_depth
                      changed_operand)
  add_test(NAME TensorCorePass.${edit}
           COMMAND ${program} -g edited_tile -n ${edit} -o . -e stmt edit=${edit}
                   target=${halmoe_target_cuda}-no_asserts-no_bounds_query-large_buffers-strict_float)
  if(NOT edit STREQUAL "none")
    set_tests_properties(TensorCorePass.${edit} PROPERTIES
                         PASS_REGULAR_EXPRESSION "cannot select a tensor-core instruction")
  endif()
endforeach()
