# Finds what the build needs. Nothing here is needed at run time.

include(FetchContent)
find_package(Threads REQUIRED)

# Halide 21 has no wheel for Python 3.14 and later. The build needs only a wheel's C++ files, which
# are the same for every Python, so there it unpacks the wheel for 3.13 into the build folder.
function(_halmoe_unpack_halide_wheel python result)
  set(folder "${PROJECT_BINARY_DIR}/halide-wheel")
  execute_process(COMMAND "${python}" -c "import sys; sys.exit(sys.version_info < (3, 14))"
                  RESULT_VARIABLE has_own_wheel ERROR_QUIET)
  if(NOT has_own_wheel AND NOT EXISTS "${folder}/halide")
    message(STATUS "Fetching Halide's C++ files with pip")
    execute_process(
      COMMAND "${python}" -m pip install --quiet --no-deps --no-compile --only-binary=:all:
              --python-version 3.13 --target "${folder}" "halide>=21,<22")
  endif()
  set(${result} "${folder}/halide" PARENT_SCOPE)
endfunction()

macro(_halmoe_find_halide)
  # The package accepts this major version alone. The lowering passes rely on its internals.
  block(SCOPE_FOR VARIABLES PROPAGATE Halide_FOUND Halide_VERSION)
    # In a cross build too, Halide runs on the machine that builds.
    set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE NEVER)
    find_package(Halide 21 QUIET COMPONENTS Halide)
  endblock()
endmacro()

# The halide wheel keeps its CMake package inside the Python package. Halide_ROOT overrides it.
foreach(python IN ITEMS ${Python_EXECUTABLE} python3)
  execute_process(
    COMMAND "${python}" -c "import halide; print(halide.install_dir())"
    OUTPUT_VARIABLE wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(wheel)
    list(APPEND CMAKE_PREFIX_PATH "${wheel}/lib64/cmake" "${wheel}/lib/cmake")
  endif()
endforeach()
_halmoe_find_halide()
foreach(python IN ITEMS ${Python_EXECUTABLE} python3)
  if(NOT Halide_FOUND)
    _halmoe_unpack_halide_wheel("${python}" wheel)
    list(APPEND CMAKE_PREFIX_PATH "${wheel}/lib64/cmake" "${wheel}/lib/cmake")
    _halmoe_find_halide()
  endif()
endforeach()
if(NOT Halide_FOUND)
  message(FATAL_ERROR
    "halmoe needs Halide 21: on x86-64 run `pip install halide==21.0.0`, or else set Halide_ROOT")
endif()

macro(halmoe_need_googletest)
  set(INSTALL_GTEST OFF)
  set(BUILD_GMOCK OFF)
  # The system's library is for another machine, but Debian ships its source too.
  if(CMAKE_CROSSCOMPILING AND EXISTS /usr/src/googletest AND NOT FETCHCONTENT_SOURCE_DIR_GTEST)
    set(FETCHCONTENT_SOURCE_DIR_GTEST /usr/src/googletest)
  endif()
  FetchContent_Declare(GTest SYSTEM EXCLUDE_FROM_ALL
    GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.15.2 GIT_SHALLOW ON
    FIND_PACKAGE_ARGS)
  FetchContent_MakeAvailable(GTest)
endmacro()

macro(halmoe_need_benchmark)
  set(BENCHMARK_ENABLE_TESTING OFF)
  set(BENCHMARK_ENABLE_INSTALL OFF)
  FetchContent_Declare(benchmark SYSTEM EXCLUDE_FROM_ALL
    GIT_REPOSITORY https://github.com/google/benchmark.git GIT_TAG v1.9.1 GIT_SHALLOW ON
    FIND_PACKAGE_ARGS)
  FetchContent_MakeAvailable(benchmark)
endmacro()
