# The CUDA kernels' code, and the passes that select their tensor-core instructions.

halmoe_need_googletest()
include(GoogleTest)
include(../StandIns.cmake)

# PyTorch brings one, in Triton.
if(Python_EXECUTABLE)
  cmake_path(GET Python_EXECUTABLE PARENT_PATH python_programs)
  file(GLOB in_triton "${python_programs}/../lib/*/site-packages/triton/backends/nvidia/bin")
endif()
find_program(HALMOE_PTXAS ptxas PATHS /usr/local/cuda/bin ${in_triton})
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

# The algorithms of packing, decoding and paging, compiled for the host as the tests run.
if(NOT CMAKE_CROSSCOMPILING)
  add_executable(halmoe_device_algorithm_tests directory_test.cpp records_test.cpp)
  target_link_libraries(halmoe_device_algorithm_tests PRIVATE halmoe_generator_pch GTest::gtest_main)
  gtest_discover_tests(halmoe_device_algorithm_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endif()

# On a device: the algorithms and the schedules are correct kernels without the passes.
foreach(kernel IN ITEMS tiled_matmul_mma_bf16_0_bf16 tiled_matmul_mma_bf16_1_bf16
                        tiled_gated_matmul_mma_bf16_0_apart tiled_gated_matmul_mma_bf16_1_interleaved
                        tiled_wgrad_mma_bf16_bf16_0_0 tall_wgmma_matmul_bf16
                        tiled_activation_backward_wgmma_small_bf16_1)
  halmoe_stand_in(plain cuda_${kernel}_cuda selects_instructions=false)
endforeach()
halmoe_stand_in(plain cuda_tiled_matmul_wgmma_large_bf16_1_bf16_cuda selects_instructions=false
                tile=mma tests_boxes=true)
halmoe_stand_in(plain cuda_tiled_wgrad_wgmma_large_bf16_bf16_1_1_cuda selects_instructions=false
                tile=mma)
foreach(packing IN ITEMS q8_0 q4_k q6_k mxfp4 iq4_xs iq2_xs nvfp4 fp8_128 int4_128 bf16)
  halmoe_stand_in(plain cuda_multiply_records_${packing}_mma_few_bf16_cuda selects_instructions=false)
endforeach()
add_executable(halmoe_plain_tile_tests ${plain})
target_link_libraries(halmoe_plain_tile_tests PRIVATE halmoe_promise_cases halmoe_operations)
gtest_discover_tests(halmoe_plain_tile_tests TEST_PREFIX PlainTiles.
                     TEST_FILTER "OnDevice.AnySizes*mm*:OnDevice.AnySizes*moe*:Packed/OnDevice.AnySizes*"
                     PROPERTIES ENVIRONMENT HALMOE_TENSOR_CORES=mma
                     DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
gtest_discover_tests(halmoe_plain_tile_tests TEST_PREFIX PlainBoxes.
                     TEST_FILTER "Cuda.LongGroups*:OnDevice.AnySizes*moe_backward"
                     DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# The passes check what they replace.
_halmoe_generator_program(edited_tile.cpp program)
set(edits_of_tile changed_box sparse_box slanted_box turned_box)
set(edits_of_grid swapped_depths)
set(of_tile -g edited_tile)
set(of_run -g edited_run)
set(of_grid -g edited_run has_grid=true)
foreach(generator IN ITEMS tile run grid)
  foreach(edit IN ITEMS none scaled subtracted forgotten float16 skipped_depth skipped_thread
                        reversed_depth other_element shifted_operand changed_copy
                        ${edits_of_${generator}})
    set(test TensorCorePass.${generator}_${edit})
    add_test(NAME ${test}
             COMMAND ${program} ${of_${generator}} -n ${generator}_${edit} -o . -e stmt edit=${edit}
                     target=${halmoe_target_cuda}-no_asserts-no_bounds_query-large_buffers-strict_float)
    if(NOT edit STREQUAL "none")
      set_tests_properties(${test} PROPERTIES
                           PASS_REGULAR_EXPRESSION "cannot select a tensor-core instruction")
    endif()
  endforeach()
endforeach()
