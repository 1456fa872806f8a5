# The C interface, in its shared library, beside the static C++ library in one program.
halmoe_need_googletest()
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(halmoe_c_tests ${sources})
target_link_libraries(halmoe_c_tests PRIVATE halmoe::c halmoe_operations GTest::gtest_main)
gtest_discover_tests(halmoe_c_tests TEST_PREFIX c. DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

add_test(NAME c.ExportsAreTheHeaders
         COMMAND sh "${CMAKE_CURRENT_SOURCE_DIR}/check_exports.sh" "${CMAKE_NM}" $<TARGET_FILE:halmoe_c>
                 "${PROJECT_SOURCE_DIR}/runtime/include/halmoe/c_api.h")
