# The back end that llama.cpp loads through GGML_BACKEND_PATH, once for each source of ggml. The
# first is libggml-halmoe.so, and the others have their API's version in their names.

include(Sources.cmake)
set(folders ${HALMOE_GGML_SOURCE_DIR})
if(NOT folders)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  halmoe_fetch_ggml("${Python_EXECUTABLE}" "${CMAKE_CURRENT_BINARY_DIR}" folders)
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
file(CONFIGURE OUTPUT empty.cpp CONTENT "")

# At run time the host has loaded its own ggml, so the back end links empty libraries of its names.
function(_halmoe_link_ggml_by_name target folder)
  file(STRINGS "${folder}/CMakeLists.txt" line REGEX "^set\\(GGML_VERSION_MAJOR ")
  string(REGEX MATCH "[0-9]+" major "${line}")
  target_link_options(${target} PRIVATE "LINKER:--no-as-needed")
  foreach(name ggml ggml-base)
    add_library(${target}-${name} SHARED "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
    set_target_properties(${target}-${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${major}
      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/names-for-${target}")
    target_link_libraries(${target} PRIVATE ${target}-${name})
  endforeach()
endfunction()

foreach(folder IN LISTS folders)
  halmoe_ggml_api_version("${folder}" version)
  set(target ggml-halmoe)
  if(TARGET ${target})
    set(target ggml-halmoe-api${version})
  endif()
  add_library(${target} MODULE ${sources})
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_include_directories(${target} SYSTEM PRIVATE "${folder}/include" "${folder}/src")
  target_compile_options(${target} PRIVATE ${halmoe_wrapper_options})
  target_link_libraries(${target} PRIVATE halmoe::halmoe OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
  _halmoe_link_ggml_by_name(${target} "${folder}")
  target_link_options(${target} PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
  set_target_properties(${target} PROPERTIES
    LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map" SKIP_BUILD_RPATH ON
    HALMOE_GGML_SOURCE_DIR "${folder}" HALMOE_GGML_API_VERSION ${version})
  set_property(GLOBAL APPEND PROPERTY halmoe_ggml_back_ends ${target})

  if(HALMOE_INSTALL)
    install(TARGETS ${target} LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
  endif()
  if(HALMOE_BUILD_PYTHON)
    install(TARGETS ${target} LIBRARY DESTINATION halmoe COMPONENT python EXCLUDE_FROM_ALL)
    # Beside the module, for a package that is imported from the build.
    file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/python/halmoe")
    file(CREATE_LINK "${CMAKE_CURRENT_BINARY_DIR}/lib${target}.so"
         "${PROJECT_BINARY_DIR}/python/halmoe/lib${target}.so" SYMBOLIC)
  endif()
endforeach()
