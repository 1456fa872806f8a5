halmoe_need_googletest()
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# tests/emulation links these objects too.
add_library(halmoe_test_cases OBJECT ${sources})
target_link_libraries(halmoe_test_cases PUBLIC halmoe_reference GTest::gtest_main PRIVATE halmoe_internal)
# The tests spend their time in the library and the references, and compile faster like this.
target_compile_options(halmoe_test_cases PRIVATE -O0)
target_precompile_headers(halmoe_test_cases PRIVATE <gtest/gtest.h> <random> <halmoe/halmoe.h>)
add_executable(halmoe_tests)
target_link_libraries(halmoe_tests PRIVATE halmoe_test_cases)
gtest_discover_tests(halmoe_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
