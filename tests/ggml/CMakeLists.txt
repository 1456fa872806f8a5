# Each build of the ggml back end, loaded as llama.cpp loads it, beside ggml's CPU back end.
halmoe_need_googletest()
include(ExternalProject)
include(GoogleTest)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# A project of its own, because every version of ggml names its targets alike. It is built for a
# short build and not for speed.
function(_halmoe_build_ggml name folder result)
  set(binaries "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  set(libraries "${binaries}/src/libggml.so" "${binaries}/src/libggml-base.so")
  # ggml's build expects the files of its own repository unless it is a subdirectory.
  file(CONFIGURE OUTPUT "${name}-project/CMakeLists.txt" CONTENT [[
cmake_minimum_required(VERSION 3.28)
project(host LANGUAGES C CXX)
add_subdirectory("@folder@" "@binaries@" EXCLUDE_FROM_ALL)
]] @ONLY)
  set(arguments -DBUILD_SHARED_LIBS=ON -DGGML_CPU_REPACK=OFF -DGGML_CCACHE=OFF -DGGML_LLAMAFILE=OFF
      -DCMAKE_BUILD_TYPE=Release "-DCMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE}"
      "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}" "-DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}")
  foreach(language C CXX)
    list(APPEND arguments "-DCMAKE_${language}_FLAGS_RELEASE=-O1 -DNDEBUG -w"
         "-DCMAKE_${language}_COMPILER_LAUNCHER=${CMAKE_${language}_COMPILER_LAUNCHER}")
  endforeach()
  ExternalProject_Add(${name}
    SOURCE_DIR "${binaries}-project"
    BINARY_DIR "${binaries}-project/build"
    CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=<INSTALL_DIR> ${arguments}
    BUILD_COMMAND "${CMAKE_COMMAND}" --build . --target ggml
    BUILD_BYPRODUCTS ${libraries}
    INSTALL_COMMAND ""
    EXCLUDE_FROM_ALL ON)
  set(${result} ${libraries} PARENT_SCOPE)
endfunction()

# To `halmoe llama-cpp`, the tests are a program that links ggml, and loads GGML_BACKEND_PATH.
function(_halmoe_test_command prefix program)
  set(env "${CMAKE_COMMAND}" -E env "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
  set(command "${Python_EXECUTABLE}" -m halmoe llama-cpp -- $<TARGET_FILE:${program}>)
  set(name ${prefix}.TheCommand)
  add_test(NAME ${name}PicksItsBackEnd COMMAND ${env} ${command} --gtest_filter=Scheduling.*)
  add_test(NAME ${name}TellsIfItIsNotLoaded COMMAND ${env} ${command} --gtest_list_tests)
  add_test(NAME ${name}PassesOnARefusal COMMAND ${env} HALMOE_GGML_PACK=yes ${command})
  set_tests_properties(${name}PicksItsBackEnd PROPERTIES FAIL_REGULAR_EXPRESSION "halmoe llama-cpp:")
  set_tests_properties(${name}TellsIfItIsNotLoaded PROPERTIES
    PASS_REGULAR_EXPRESSION "ran without the back end")
  set_tests_properties(${name}PassesOnARefusal PROPERTIES
    PASS_REGULAR_EXPRESSION "no back end suits.*HALMOE_GGML_PACK is 'yes'")
endfunction()

if(HALMOE_BUILD_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter)
endif()
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
get_property(back_ends GLOBAL PROPERTY halmoe_ggml_back_ends)
add_custom_target(halmoe_ggml_tests)
foreach(back_end IN LISTS back_ends)
  get_target_property(folder ${back_end} HALMOE_GGML_SOURCE_DIR)
  get_target_property(version ${back_end} HALMOE_GGML_API_VERSION)
  _halmoe_build_ggml(ggml${version} "${folder}" libraries)
  set(tests halmoe_ggml${version}_tests)
  add_executable(${tests} ${sources} "${PROJECT_SOURCE_DIR}/integrations/ggml/host_options.cpp")
  target_include_directories(${tests} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_include_directories(${tests} SYSTEM PRIVATE "${folder}/include" "${folder}/src")
  target_compile_options(${tests} PRIVATE -O0)
  target_link_libraries(${tests} PRIVATE ${libraries} OpenMP::OpenMP_CXX GTest::gtest_main
                        ${CMAKE_DL_LIBS})
  # host_check_test.cpp stands in for some of ggml's functions.
  set_target_properties(${tests} PROPERTIES ENABLE_EXPORTS ON)
  add_dependencies(${tests} ${back_end} ggml${version})
  add_dependencies(halmoe_ggml_tests ${tests})
  gtest_discover_tests(${tests} TEST_PREFIX ggml${version}. DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
    PROPERTIES ENVIRONMENT
    "GGML_BACKEND_PATH=${PROJECT_BINARY_DIR}/integrations/ggml/lib${back_end}.so")

  add_test(NAME ggml${version}.ExportsItsEntryPointAlone
           COMMAND "${CMAKE_NM}" --dynamic --defined-only $<TARGET_FILE:${back_end}>)
  set_tests_properties(ggml${version}.ExportsItsEntryPointAlone PROPERTIES
    PASS_REGULAR_EXPRESSION "^[0-9a-f]+ T ggml_backend_init\n$")
  if(HALMOE_BUILD_PYTHON)
    _halmoe_test_command(ggml${version} ${tests})
  endif()
endforeach()

file(CONFIGURE OUTPUT older/src/ggml-backend-impl.h CONTENT "#define GGML_BACKEND_API_VERSION 1\n")
add_test(NAME ggml.AnotherVersionIsRefused
         COMMAND "${CMAKE_COMMAND}" "-Dcheck=${CMAKE_CURRENT_BINARY_DIR}/older"
                 -P "${PROJECT_SOURCE_DIR}/integrations/ggml/Sources.cmake")
set_tests_properties(ggml.AnotherVersionIsRefused PROPERTIES
  PASS_REGULAR_EXPRESSION "CMake Error.*version[ \n]+'1'.*0\\.3\\.38")
