# Tests of how the libraries link and behave in another program. Each needs a program of its own.
halmoe_need_googletest()
include(GoogleTest)

function(halmoe_test_program name objects)
  add_executable(halmoe_${name}_tests $<TARGET_OBJECTS:${objects}>)
  target_link_libraries(halmoe_${name}_tests PRIVATE ${ARGN} GTest::gtest_main)
  gtest_discover_tests(halmoe_${name}_tests TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST)
endfunction()

function(halmoe_test_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_compile_options(${name} PRIVATE -O0)
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name} PRIVATE halmoe::halmoe halmoe::kernels GTest::gtest)
endfunction()

halmoe_test_objects(halmoe_engine_objects engine_test.cpp)
halmoe_test_program(engine halmoe_engine_objects halmoe::halmoe ${CMAKE_DL_LIBS})

halmoe_test_objects(halmoe_kernels_objects extern_test.cpp kernels_test.cpp
                    linkable_layer_test.cpp ../cpp/support.cpp)
halmoe_test_program(kernels halmoe_kernels_objects halmoe::kernels halmoe_reference)

# Somebody else's Halide library, with a runtime of its own inside.
_halmoe_generator_program(neighbour_generator.cpp program)
set(neighbour "${CMAKE_CURRENT_BINARY_DIR}/neighbour")
add_custom_command(
  OUTPUT "${neighbour}.a" "${neighbour}.h"
  COMMAND ${program} -g neighbour -o . -e static_library,c_header target=${Halide_CMAKE_TARGET}
  DEPENDS ${program}
  VERBATIM)
halmoe_test_objects(halmoe_neighbour_objects two_runtimes_test.cpp "${neighbour}.h")
target_include_directories(halmoe_neighbour_objects SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
set(ours halmoe::halmoe halmoe::kernels_no_runtime)
halmoe_test_program(ours_first halmoe_neighbour_objects ${ours} "${neighbour}.a")
halmoe_test_program(theirs_first halmoe_neighbour_objects "${neighbour}.a" ${ours})

add_test(NAME NoHalideSymbols
         COMMAND sh -c "\"$0\" --extern-only \"$1\" > symbols && ! grep ' halide_' symbols"
                 "${CMAKE_NM}" $<TARGET_FILE:halmoe>)
