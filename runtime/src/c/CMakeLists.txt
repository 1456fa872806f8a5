# The C interface: a shared library that holds the static one, and exports only its own functions.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)

add_library(halmoe_c SHARED ${sources})
add_library(halmoe::c ALIAS halmoe_c)
set_target_properties(halmoe_c PROPERTIES
  EXPORT_NAME c VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
if(NOT HALMOE_INSTALL)
  set_target_properties(halmoe_c PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
target_sources(halmoe_c PUBLIC FILE_SET HEADERS BASE_DIRS ../../include FILES ${c_headers})
target_include_directories(halmoe_c PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_options(halmoe_c PRIVATE ${halmoe_wrapper_options})
target_link_libraries(halmoe_c PRIVATE halmoe::halmoe)
# The static library's kernels are named halmoe_* too, so the map alone would export them.
target_link_options(halmoe_c PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" "LINKER:--exclude-libs=ALL")
