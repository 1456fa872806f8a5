# The programs that write kernels. They run during the build, so they are built for its machine.

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH halmoe_root)

if(NOT CMAKE_CROSSCOMPILING)
  # Halide.h takes longer to parse than any generator, so all of them share one precompiled copy.
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/generator_pch.cpp" CONTENT "")
  add_library(halmoe_generator_pch OBJECT "${PROJECT_BINARY_DIR}/generator_pch.cpp")
  target_link_libraries(halmoe_generator_pch PUBLIC Halide::Halide)
  target_include_directories(halmoe_generator_pch PUBLIC
    "${halmoe_root}" "${halmoe_root}/runtime/include")
  target_compile_options(halmoe_generator_pch PUBLIC -O0 -fPIC -fno-sanitize=all)
  target_precompile_headers(halmoe_generator_pch PRIVATE <Halide.h>)
endif()

# One program per source file, so that an edit regenerates only that file's kernels. It takes the
# file's name, which must be unique.
function(_halmoe_generator_program source result)
  cmake_path(GET source STEM stem)
  set(program halmoe_generate_${stem})
  set(${result} ${program} PARENT_SCOPE)
  if(TARGET ${program})
    return()
  elseif(CMAKE_CROSSCOMPILING)
    set(location "${PROJECT_BINARY_DIR}/host_generators/${program}")
    if(HALMOE_GENERATORS_FROM)
      file(RELATIVE_PATH folder "${PROJECT_BINARY_DIR}" "${CMAKE_CURRENT_BINARY_DIR}")
      set(location "${HALMOE_GENERATORS_FROM}/${folder}/${program}")
    endif()
    add_executable(${program} IMPORTED GLOBAL)
    # It would inherit the target's emulator, which cannot run a program of this machine.
    set_target_properties(${program} PROPERTIES
      IMPORTED_LOCATION "${location}" CROSSCOMPILING_EMULATOR "")
    add_dependencies(${program} halmoe_host_generators)
    cmake_path(ABSOLUTE_PATH source)
    set_property(GLOBAL APPEND PROPERTY halmoe_generator_sources "${source}")
    set_property(GLOBAL APPEND PROPERTY halmoe_generator_locations "${location}")
  else()
    add_executable(${program} ${source})
    target_link_libraries(${program} PRIVATE Halide::Generator halmoe_generator_pch)
    target_precompile_headers(${program} REUSE_FROM halmoe_generator_pch)
  endif()
endfunction()

# A CMake project has one compiler, so a cross build makes its programs in a second project.
function(_halmoe_build_host_generators)
  include(ExternalProject)
  get_property(sources GLOBAL PROPERTY halmoe_generator_sources)
  get_property(locations GLOBAL PROPERTY halmoe_generator_locations)
  ExternalProject_Add(halmoe_host_generators
    SOURCE_DIR "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/host_generators"
    BINARY_DIR "${PROJECT_BINARY_DIR}/host_generators"
    CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=<INSTALL_DIR>
    CMAKE_CACHE_ARGS
      "-Dsources:STRING=${sources}" "-DHalide_DIR:PATH=${Halide_DIR}"
      # The environment's values are the target's.
      -DCMAKE_CXX_COMPILER:STRING=c++ -DCMAKE_TOOLCHAIN_FILE:STRING=
      -DCMAKE_CXX_FLAGS:STRING= -DCMAKE_EXE_LINKER_FLAGS:STRING=
    BUILD_ALWAYS ON
    BUILD_BYPRODUCTS ${locations}
    USES_TERMINAL_BUILD ON
    INSTALL_COMMAND "")
endfunction()

if(HALMOE_GENERATORS_FROM)
  add_custom_target(halmoe_host_generators)
elseif(CMAKE_CROSSCOMPILING)
  cmake_language(DEFER CALL _halmoe_build_host_generators)
endif()
