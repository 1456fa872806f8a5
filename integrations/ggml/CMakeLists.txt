# libggml-halmoe.so: the back end that llama.cpp loads through GGML_BACKEND_PATH.

include(CheckVersion.cmake)

# The back end links these libraries for their names: at run time, the host has loaded its own.
# Only the tests run them, so they are built for a short build and not for speed.
block()
  set(BUILD_SHARED_LIBS ON)
  set(GGML_CPU ${HALMOE_BUILD_TESTS})
  set(GGML_CPU_REPACK OFF)
  set(GGML_CCACHE OFF)
  set(CMAKE_C_FLAGS_RELEASE "-O1 -DNDEBUG -w")
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG -w")
  add_subdirectory("${HALMOE_GGML_SOURCE_DIR}" ggml EXCLUDE_FROM_ALL SYSTEM)
endblock()

find_package(OpenMP REQUIRED COMPONENTS CXX)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ggml-halmoe MODULE ${sources})
target_include_directories(ggml-halmoe PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(ggml-halmoe SYSTEM PRIVATE "${HALMOE_GGML_SOURCE_DIR}/src")
target_compile_options(ggml-halmoe PRIVATE ${halmoe_wrapper_options})
target_link_libraries(ggml-halmoe PRIVATE halmoe::halmoe ggml OpenMP::OpenMP_CXX)
target_link_options(ggml-halmoe PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" "LINKER:--no-undefined")
set_target_properties(ggml-halmoe PROPERTIES
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map" SKIP_BUILD_RPATH ON)

if(HALMOE_INSTALL)
  install(TARGETS ggml-halmoe LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()
