# The ggml back end, loaded as llama.cpp loads it, beside ggml's CPU back end.
halmoe_need_googletest()
include(GoogleTest)
find_package(OpenMP REQUIRED COMPONENTS CXX)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(halmoe_ggml_tests ${sources})
target_include_directories(halmoe_ggml_tests PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(halmoe_ggml_tests SYSTEM PRIVATE "${HALMOE_GGML_SOURCE_DIR}/src")
target_link_libraries(halmoe_ggml_tests PRIVATE ggml OpenMP::OpenMP_CXX GTest::gtest_main)
add_dependencies(halmoe_ggml_tests ggml-halmoe)
gtest_discover_tests(halmoe_ggml_tests TEST_PREFIX ggml. DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
  PROPERTIES ENVIRONMENT "GGML_BACKEND_PATH=${PROJECT_BINARY_DIR}/integrations/ggml/libggml-halmoe.so")

add_test(NAME ggml.ExportsItsEntryPointAlone
         COMMAND "${CMAKE_NM}" --dynamic --defined-only $<TARGET_FILE:ggml-halmoe>)
set_tests_properties(ggml.ExportsItsEntryPointAlone PROPERTIES
  PASS_REGULAR_EXPRESSION "^[0-9a-f]+ T ggml_backend_init\n$")

file(CONFIGURE OUTPUT older/src/ggml-backend-impl.h CONTENT "#define GGML_BACKEND_API_VERSION 2\n")
add_test(NAME ggml.AnotherVersionIsRefused
         COMMAND "${CMAKE_COMMAND}" "-DHALMOE_GGML_SOURCE_DIR=${CMAKE_CURRENT_BINARY_DIR}/older"
                 -P "${PROJECT_SOURCE_DIR}/integrations/ggml/CheckVersion.cmake")
set_tests_properties(ggml.AnotherVersionIsRefused PROPERTIES
  PASS_REGULAR_EXPRESSION "CMake Error.*version[ \n]+'2'.*0\\.3\\.38")
