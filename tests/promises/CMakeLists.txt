halmoe_need_googletest()
include(GoogleTest)

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
file(GLOB table CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM table ${tests})

add_library(halmoe_operations OBJECT ${table} ../cpp/support.cpp)
target_link_libraries(halmoe_operations PUBLIC halmoe_reference GTest::gtest)
target_compile_options(halmoe_operations PUBLIC -O0)
target_precompile_headers(halmoe_operations PRIVATE <gtest/gtest.h> <random> <halmoe/halmoe.h>)

# A program of its own, because it replaces operator new. tests/emulation links its objects too.
add_library(halmoe_promise_cases OBJECT ${tests})
target_link_libraries(halmoe_promise_cases PUBLIC halmoe_operations GTest::gtest_main)
target_precompile_headers(halmoe_promise_cases PRIVATE <gtest/gtest.h> <random> <halmoe/halmoe.h>)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(halmoe_promise_cases PRIVATE HALMOE_TEST_EMULATED)
endif()
add_executable(halmoe_promise_tests)
target_link_libraries(halmoe_promise_tests PRIVATE halmoe_promise_cases halmoe_operations)
gtest_discover_tests(halmoe_promise_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# CPUs with SSE2 alone, with AVX but no AVX2, and with AVX2 but its float16 conversions or its bit
# instructions masked.
if("baseline" IN_LIST halmoe_isas)
  find_program(HALMOE_QEMU qemu-x86_64)
  foreach(cpu IN ITEMS Opteron_G1 SandyBridge Haswell,-f16c Haswell,-bmi1,-bmi2)
    add_test(NAME OldCpu.${cpu} COMMAND "${HALMOE_QEMU}" -cpu ${cpu}
             $<TARGET_FILE:halmoe_promise_tests> --gtest_filter=Machine.*)
    # Under CI=true, a missing qemu fails them.
    if(NOT HALMOE_QEMU AND NOT "$ENV{CI}" STREQUAL "true")
      set_tests_properties(OldCpu.${cpu} PROPERTIES DISABLED ON)
    endif()
  endforeach()
endif()

if(HALMOE_BUILD_FUZZER)
  target_compile_options(halmoe PRIVATE -fsanitize=fuzzer-no-link)
  # The references take most of a fuzzer's time, and are not what it tests.
  target_compile_options(halmoe_reference PUBLIC -fno-sanitize=all PRIVATE -O2)
  add_executable(halmoe_fuzzer $<TARGET_OBJECTS:halmoe_operations>)
  target_link_libraries(halmoe_fuzzer PRIVATE halmoe_reference GTest::gtest)
  target_link_options(halmoe_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
