# halmoe::kernels: ordinary Halide libraries, whose buffers docs/kernels.md fixes. Unlike the private
# kernels they keep their assertions, and pick an instruction set by Halide's own dispatch.

set(root "${CMAKE_CURRENT_BINARY_DIR}/include")
set(directory "${root}/halmoe/kernels")
file(MAKE_DIRECTORY "${directory}")
set(objects "")
set(headers "")

function(halmoe_plain_kernel name source)
  _halmoe_generator_program(${source} program)
  set_target_properties(${program} PROPERTIES EXCLUDE_FROM_ALL ON)
  set(targets "")
  foreach(isa IN LISTS halmoe_vector_isas)
    string(JOIN "-" target ${halmoe_target_${isa}} no_runtime no_bounds_query large_buffers ${ARGN})
    list(APPEND targets ${target})
  endforeach()
  list(JOIN targets "," all_targets)
  foreach(type IN ITEMS f32 f16 bf16)
    set(stem "${directory}/halmoe_${name}_${type}")
    if(all_targets MATCHES ",")
      list(TRANSFORM targets REPLACE ".+" "${stem}-\\0.o" OUTPUT_VARIABLE outputs)
      list(APPEND outputs "${stem}_wrapper.o")
    else()
      set(outputs "${stem}.o")
    endif()
    add_custom_command(
      OUTPUT ${outputs} "${stem}.h"
      COMMAND ${program} -g ${name} -f halmoe_${name}_${type} -o "${directory}" -e object,c_header
              target=${all_targets} type=${type}
      DEPENDS ${program}
      COMMENT "Generating halmoe_${name}_${type}"
      VERBATIM)
    list(APPEND objects ${outputs})
    list(APPEND headers "${stem}.h")
  endforeach()
  return(PROPAGATE objects headers)
endfunction()

halmoe_plain_kernel(gather plain_routing.cpp strict_float)
halmoe_plain_kernel(scatter plain_routing.cpp strict_float)
halmoe_plain_kernel(scatter_wgrad plain_routing.cpp)
halmoe_plain_kernel(grouped_mm plain_matmul.cpp)

set(runtime "${directory}/halide_runtime.o")
add_custom_command(
  OUTPUT "${runtime}"
  COMMAND halmoe_generate_plain_routing -r halide_runtime -o "${directory}" -e object
          target=${Halide_CMAKE_TARGET}
  COMMENT "Generating the Halide runtime"
  VERBATIM)
add_custom_target(halmoe_plain_kernels DEPENDS ${objects} "${runtime}")

foreach(name IN ITEMS kernels kernels_no_runtime)
  add_library(halmoe_${name} STATIC ${objects})
  add_library(halmoe::${name} ALIAS halmoe_${name})
  add_dependencies(halmoe_${name} halmoe_plain_kernels)
  target_sources(halmoe_${name} PUBLIC FILE_SET HEADERS BASE_DIRS "${root}" FILES ${headers})
  set_target_properties(halmoe_${name} PROPERTIES
    EXPORT_NAME ${name} LINKER_LANGUAGE CXX SYSTEM ON
    EXCLUDE_FROM_ALL $<NOT:$<BOOL:${HALMOE_INSTALL}>>)
endforeach()

get_target_property(halide_include Halide::Runtime HEADER_DIRS)
configure_file("${halide_include}/HalideRuntime.h" halide/HalideRuntime.h COPYONLY)
target_sources(halmoe_kernels PRIVATE "${runtime}"
               PUBLIC FILE_SET halide TYPE HEADERS BASE_DIRS "${CMAKE_CURRENT_BINARY_DIR}/halide"
                      FILES "${CMAKE_CURRENT_BINARY_DIR}/halide/HalideRuntime.h")
target_link_libraries(halmoe_kernels PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
