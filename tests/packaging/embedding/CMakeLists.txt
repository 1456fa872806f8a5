# A project that holds halmoe's source. scripts/test-install configures it both ways.
cmake_minimum_required(VERSION 3.28)
project(embedding LANGUAGES CXX)

cmake_path(SET checkout NORMALIZE "${PROJECT_SOURCE_DIR}/../../..")
if(USE_FETCHCONTENT)
  include(FetchContent)
  FetchContent_Declare(halmoe SOURCE_DIR "${checkout}")
  FetchContent_MakeAvailable(halmoe)
else()
  add_subdirectory("${checkout}" halmoe)
endif()
if(TARGET halmoe_tests OR TARGET halmoe_bench)
  message(FATAL_ERROR "halmoe added its tests or benchmarks to the project that embeds it")
endif()

enable_testing()
add_subdirectory("${checkout}/examples" examples)
