# Generators of your own, around halmoe's. A project of its own, which needs Halide 21:
# cmake -S examples/halide -B build/halide -DCMAKE_PREFIX_PATH="<halmoe's prefix>;<Halide's>"
cmake_minimum_required(VERSION 3.28)
project(halmoe_halide_examples LANGUAGES C CXX)

if(NOT TARGET halmoe::algorithms)
  find_package(Halide 21 REQUIRED COMPONENTS Halide)
  find_package(halmoe 0.1 REQUIRED)
endif()
enable_testing()

add_executable(example_generators generators.cpp)
target_link_libraries(example_generators PRIVATE Halide::Generator halmoe::algorithms)

add_halide_runtime(example_runtime)
add_halide_library(normalized_gather FROM example_generators USE_RUNTIME example_runtime)
add_halide_library(rectified_experts FROM example_generators USE_RUNTIME example_runtime)
target_link_libraries(rectified_experts INTERFACE halmoe::kernels_no_runtime)

add_executable(own_pipelines main.cpp)
target_link_libraries(own_pipelines PRIVATE normalized_gather rectified_experts)
set_target_properties(normalized_gather rectified_experts PROPERTIES SYSTEM ON)
add_test(NAME example.own_pipelines COMMAND own_pipelines)
