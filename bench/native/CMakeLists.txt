halmoe_kernel(fma_ceiling SOURCE ceiling_generators.cpp FAST_MATH TARGET halmoe_bench_support)
halmoe_kernel(amx_ceiling SOURCE ceiling_generators.cpp TARGETS amx FAST_MATH
              TARGET halmoe_bench_support)
halmoe_kernel(dot_ceiling SOURCE ceiling_generators.cpp TARGETS avx512_bf16 FAST_MATH
              TARGET halmoe_bench_support)
halmoe_kernel(read_ceiling SOURCE ceiling_generators.cpp TARGET halmoe_bench_support)
add_library(halmoe_bench_support STATIC ceilings.cpp workload.cpp)
halmoe_link_kernels(halmoe_bench_support)
target_link_libraries(halmoe_bench_support PUBLIC halmoe_reference)

add_executable(halmoe_demo demo.cpp)
target_link_libraries(halmoe_demo PRIVATE halmoe_bench_support halmoe_internal)

add_executable(halmoe_ceilings print_ceilings.cpp)
target_link_libraries(halmoe_ceilings PRIVATE halmoe_bench_support)

halmoe_need_benchmark()
file(GLOB benchmarks CONFIGURE_DEPENDS *_bench.cpp)
add_executable(halmoe_bench main.cpp ${benchmarks})
target_link_libraries(halmoe_bench PRIVATE halmoe_bench_support halmoe_internal benchmark::benchmark)
