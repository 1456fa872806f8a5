halmoe_need_googletest()
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(halmoe_tests ${sources})
target_link_libraries(halmoe_tests PRIVATE halmoe_reference GTest::gtest_main)
# The tests spend their time in the library and the references, and compile faster like this.
target_compile_options(halmoe_tests PRIVATE -O0)
target_precompile_headers(halmoe_tests PRIVATE <gtest/gtest.h> <random> <halmoe/halmoe.h>)
gtest_discover_tests(halmoe_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
