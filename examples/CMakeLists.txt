# A project of its own: cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=<halmoe's prefix>
cmake_minimum_required(VERSION 3.23)
project(halmoe_examples LANGUAGES C CXX)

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

add_executable(grouped_mm grouped_mm.cpp)
target_link_libraries(grouped_mm PRIVATE halmoe::grouped_mm_f32 halmoe::halide_runtime)
add_test(NAME example.grouped_mm COMMAND grouped_mm)

add_executable(linkable_layer linkable_layer.cpp)
target_link_libraries(linkable_layer PRIVATE halmoe::kernels)
target_compile_features(linkable_layer PRIVATE cxx_std_20)
add_test(NAME example.linkable_layer COMMAND linkable_layer)

add_executable(c_layer layer.c)
set_target_properties(c_layer PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(c_layer PRIVATE halmoe::c)
add_test(NAME example.c_layer COMMAND c_layer)
