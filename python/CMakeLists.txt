find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_native NOMINSIZE STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NB_DOMAIN halmoe ${sources})
target_include_directories(_native PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_options(_native PRIVATE ${halmoe_wrapper_options})
target_link_libraries(_native PRIVATE halmoe::halmoe ${CMAKE_DL_LIBS})
target_link_options(_native PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
install(TARGETS _native LIBRARY DESTINATION halmoe COMPONENT python EXCLUDE_FROM_ALL)

get_property(back_ends GLOBAL PROPERTY halmoe_ggml_back_ends)
add_custom_target(halmoe_wheel DEPENDS _native ${back_ends})

# With this folder of the build on PYTHONPATH, the package imports without being installed.
set(package "${CMAKE_CURRENT_BINARY_DIR}/halmoe")
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
function(halmoe_link_python_sources package)
  set(sources "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/halmoe")
  file(MAKE_DIRECTORY "${package}")
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${sources}" "${sources}/*")
  list(REMOVE_ITEM entries __pycache__)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK "${sources}/${entry}" "${package}/${entry}" SYMBOLIC)
  endforeach()
endfunction()
halmoe_link_python_sources("${package}")
