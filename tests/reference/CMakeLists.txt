# Owning arrays and slow float64 references, for the tests and the benchmarks.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(halmoe_reference STATIC ${sources})
target_include_directories(halmoe_reference PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(halmoe_reference PUBLIC halmoe::halmoe)
