# Builds the generators in `sources` for a cross build. Generators.cmake runs it.
cmake_minimum_required(VERSION 3.28)
project(halmoe_host_generators LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Halide REQUIRED QUIET COMPONENTS Halide)
include(../Generators.cmake)

foreach(source IN LISTS sources)
  _halmoe_generator_program("${source}" program)
endforeach()
