# A project of its own: cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=<halmoe's prefix>
cmake_minimum_required(VERSION 3.23)
project(halmoe_examples LANGUAGES CXX)

if(NOT TARGET halmoe::halmoe)
  find_package(halmoe 0.1 REQUIRED)
endif()
enable_testing()

add_executable(engine engine/main.cpp)
target_link_libraries(engine PRIVATE halmoe::halmoe)
add_test(NAME example.engine COMMAND engine)

add_executable(halide_kernel halide_kernel.cpp)
target_link_libraries(halide_kernel PRIVATE halmoe::kernels)
add_test(NAME example.halide_kernel COMMAND halide_kernel)
