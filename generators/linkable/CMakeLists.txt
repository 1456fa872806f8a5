# The linkable kernels: ordinary Halide libraries, whose buffers docs/kernels.md fixes. Unlike the
# private kernels they keep their assertions, and pick an instruction set by Halide's own dispatch.

set(root "${CMAKE_CURRENT_BINARY_DIR}/include")
set(directory "${root}/halmoe/kernels")
file(MAKE_DIRECTORY "${directory}")

# The static library halmoe::<name>.
function(halmoe_linkable_library name)
  add_library(halmoe_${name} STATIC)
  add_library(halmoe::${name} ALIAS halmoe_${name})
  set_target_properties(halmoe_${name} PROPERTIES
    EXPORT_NAME ${name} LINKER_LANGUAGE CXX SYSTEM ON
    EXCLUDE_FROM_ALL $<NOT:$<BOOL:${HALMOE_INSTALL}>>)
  set_property(GLOBAL APPEND PROPERTY halmoe_linkable_libraries halmoe_${name})
endfunction()

# Makes halmoe::<name> of generated objects and headers, and adds them to the libraries that follow.
function(halmoe_package_generated name files)
  halmoe_linkable_library(${name})
  add_custom_target(halmoe_${name}_objects DEPENDS ${files})
  set_property(GLOBAL APPEND PROPERTY halmoe_linkable_objects halmoe_${name}_objects)
  set(headers ${files})
  list(FILTER headers INCLUDE REGEX "\\.h$")
  list(FILTER files EXCLUDE REGEX "\\.h$")
  foreach(library IN ITEMS halmoe_${name} ${ARGN})
    add_dependencies(${library} halmoe_${name}_objects)
    target_sources(${library} PRIVATE ${files})
    if(headers)
      target_sources(${library} PUBLIC FILE_SET HEADERS BASE_DIRS "${root}" FILES ${headers})
    endif()
  endforeach()
endfunction()

halmoe_linkable_library(kernels)
halmoe_linkable_library(kernels_no_runtime)

# halmoe_linkable_kernel(<name> SOURCE <file> [FAST_MATH] PARAMETERS <name=value>...)
#
# Compiles halmoe_<name>_<type> for each float type, which takes the place of TYPE in PARAMETERS.
# Without PARAMETERS there is one halmoe_<name>, on integers, for the lowest instruction set.
function(halmoe_linkable_kernel name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "FAST_MATH" "SOURCE" "PARAMETERS")
  cmake_path(ABSOLUTE_PATH arg_SOURCE NORMALIZE)
  _halmoe_generator_program("${arg_SOURCE}" program)
  set(features no_runtime-no_bounds_query-large_buffers)
  if(NOT arg_FAST_MATH)
    string(APPEND features -strict_float)
  endif()
  set(targets "")
  foreach(isa IN LISTS halmoe_vector_isas)
    list(APPEND targets ${halmoe_target_${isa}}-${features})
  endforeach()
  set(libraries ${name}_f32 ${name}_f16 ${name}_bf16)
  if(NOT arg_PARAMETERS)
    set(libraries ${name})
    list(GET targets -1 targets)
  endif()
  list(JOIN targets "," all_targets)

  foreach(library IN LISTS libraries)
    string(REGEX MATCH "[^_]+$" type ${library})
    set(function halmoe_${library})
    set(stem "${directory}/${function}")
    if(all_targets MATCHES ",")
      list(TRANSFORM targets REPLACE ".+" "${stem}-\\0.o" OUTPUT_VARIABLE outputs)
      list(APPEND outputs "${stem}_wrapper.o" "${stem}.h")
    else()
      set(outputs "${stem}.o" "${stem}.h")
    endif()
    string(REPLACE TYPE ${type} parameters "${arg_PARAMETERS}")
    add_custom_command(
      OUTPUT ${outputs}
      COMMAND ${program} -g ${name} -f ${function} -o "${directory}" -e object,c_header
              target=${all_targets} ${parameters}
      DEPENDS ${program}
      COMMENT "Generating ${function}"
      VERBATIM)
    halmoe_package_generated(${library} "${outputs}" halmoe_kernels halmoe_kernels_no_runtime)
    # For bench/experiments. A routing kernel takes part there as its private twin.
    if(arg_PARAMETERS AND NOT TARGET halmoe_kernel_${name})
      foreach(isa target IN ZIP_LISTS halmoe_vector_isas targets)
        set_property(GLOBAL PROPERTY ${function}_${isa}_symbol ${function})
        set_property(GLOBAL PROPERTY ${function}_${isa}_recipe
                     "${arg_SOURCE}" ${name} target=${target} ${parameters})
      endforeach()
    endif()
  endforeach()
endfunction()

set(routing SOURCE ../routing.cpp PARAMETERS linkable=true)
halmoe_linkable_kernel(gather ${routing} type=TYPE)
halmoe_linkable_kernel(scatter ${routing} from=TYPE to=TYPE)
halmoe_linkable_kernel(scatter_wgrad FAST_MATH ${routing} type=TYPE)
foreach(name IN ITEMS grouped_mm gather_mm grouped_mm_wgrad)
  halmoe_linkable_kernel(${name} FAST_MATH SOURCE linkable_matmul.cpp PARAMETERS type=TYPE)
endforeach()
halmoe_linkable_kernel(moe FAST_MATH SOURCE linkable_layer.cpp PARAMETERS type=TYPE)
halmoe_linkable_kernel(route SOURCE linkable_routing.cpp PARAMETERS type=TYPE)
halmoe_linkable_kernel(plan SOURCE linkable_routing.cpp)
foreach(source IN ITEMS matmul layer routing)
  set_target_properties(halmoe_generate_linkable_${source} PROPERTIES EXCLUDE_FROM_ALL ON)
endforeach()

set(runtime "${directory}/halide_runtime.o")
add_custom_command(
  OUTPUT "${runtime}"
  COMMAND halmoe_generate_routing -r halide_runtime -o "${directory}" -e object
          target=${Halide_CMAKE_TARGET}
  COMMENT "Generating the Halide runtime"
  VERBATIM)
halmoe_package_generated(halide_runtime "${runtime}" halmoe_kernels)

get_target_property(halide_include Halide::Runtime HEADER_DIRS)
set(halide_headers "")
foreach(header IN ITEMS HalideRuntime.h HalideBuffer.h)
  configure_file("${halide_include}/${header}" halide/${header} COPYONLY)
  list(APPEND halide_headers "${CMAKE_CURRENT_BINARY_DIR}/halide/${header}")
endforeach()
foreach(library IN ITEMS halmoe_kernels halmoe_halide_runtime)
  target_sources(${library} PUBLIC FILE_SET halide TYPE HEADERS
                 BASE_DIRS "${CMAKE_CURRENT_BINARY_DIR}/halide" FILES ${halide_headers})
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()

# The _extern entry points, which crop their buffers and call the kernels.
add_library(halmoe_extern_stages OBJECT EXCLUDE_FROM_ALL
            extern/matmul_stages.cpp extern/routing_stages.cpp extern/stage.cpp)
target_include_directories(halmoe_extern_stages PRIVATE "${PROJECT_SOURCE_DIR}" include)
target_include_directories(halmoe_extern_stages SYSTEM PRIVATE
                           "${root}" "${CMAKE_CURRENT_BINARY_DIR}/halide")
get_property(generated GLOBAL PROPERTY halmoe_linkable_objects)
add_dependencies(halmoe_extern_stages ${generated})
foreach(library IN ITEMS halmoe_kernels halmoe_kernels_no_runtime)
  target_sources(${library} PRIVATE $<TARGET_OBJECTS:halmoe_extern_stages>
                 PUBLIC FILE_SET HEADERS BASE_DIRS include FILES include/halmoe/kernels/extern.h)
endforeach()

# The algorithms and the schedules, for a program's own generators. It brings its own Halide.
add_library(halmoe_algorithms INTERFACE)
add_library(halmoe::algorithms ALIAS halmoe_algorithms)
set_target_properties(halmoe_algorithms PROPERTIES EXPORT_NAME algorithms)
target_compile_features(halmoe_algorithms INTERFACE cxx_std_20)
target_include_directories(halmoe_algorithms INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR};${PROJECT_SOURCE_DIR}/runtime/include>"
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/halmoe/algorithms>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
