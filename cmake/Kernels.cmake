# Runs generators at build time, and writes the functions that pick a compiled variant.

# The wrapper checks every argument and handles empty sizes, so kernels need neither assertions
# nor bounds queries. user_context carries the caller's threads to the parallel loops.
set(halmoe_kernel_features no_runtime no_asserts no_bounds_query large_buffers user_context)

# All that kernels call of a Halide runtime. The library supplies these under its own names, which
# keeps it apart from any Halide runtime in the same program.
set(halmoe_hook_renames "")
foreach(hook IN ITEMS do_par_for cuda_initialize_kernels cuda_run cuda_finalize_kernels)
  list(APPEND halmoe_hook_renames --redefine-sym halide_${hook}=halmoe_${hook})
endforeach()

# halmoe_kernel(<name> SOURCE <file> [KEYS <"Type name">...] [VARIANTS <values>...]
#               [FAST_MATH] [TARGETS <isa>... | SCALAR | CUDA] [WITHOUT <variant>_<isa>...]
#               [TARGET <library>] [HEADER <file>])
#
# Compiles the generator <name> for each variant and target, into the library TARGET (halmoe by
# default), and writes "kernels/<name>.h" with `kernels::<name>(features, keys...)`, which returns
# the variant. KEYS are generator parameters, each an enum or an int. A variant is their values,
# joined by commas. HEADER declares those of their types that core/launch.h does not.
#
# TARGETS are the instruction sets that the kernel gains from, best first; by default, each vector
# one. The last is picked whatever the features are, so only code that may run it may ask for it.
# WITHOUT leaves some variants to the next target.
#
# Kernels follow IEEE arithmetic to the letter unless FAST_MATH is given: fused multiply-add needs
# it, but it also lets the compiler assume that nothing is NaN. SCALAR kernels gain nothing from
# wider vectors, and are built for the lowest instruction set alone.
#
# A CUDA kernel is compiled once, to PTX, and is picked by `kernels::cuda_<name>(keys...)`.
function(halmoe_kernel name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "FAST_MATH;SCALAR;CUDA" "SOURCE;TARGET;HEADER"
                        "KEYS;VARIANTS;TARGETS;WITHOUT")
  _halmoe_generator_program(${arg_SOURCE} program)
  if(NOT arg_TARGET)
    set(arg_TARGET halmoe)
  endif()
  if(NOT arg_VARIANTS)
    set(arg_VARIANTS only)
  endif()
  set(features ${halmoe_kernel_features})
  if(HALMOE_CHECKED_KERNELS AND NOT arg_CUDA)
    list(TRANSFORM features REPLACE no_asserts check_unsafe_promises)
  endif()
  if(NOT arg_FAST_MATH)
    list(APPEND features strict_float)
  endif()
  list(JOIN features "-" features)
  list(GET halmoe_isas -1 lowest_isa)
  set(isas ${halmoe_vector_isas})
  if(arg_SCALAR)
    set(isas ${lowest_isa})
  elseif(arg_TARGETS)
    list(JOIN halmoe_isas "|" built)
    set(isas ${arg_TARGETS})
    list(FILTER isas INCLUDE REGEX "^(${built})$")
  endif()
  set(generator ${name})
  set(signature "[[maybe_unused]] Features features" ${arg_KEYS})
  if(arg_CUDA)
    set(isas cuda)
    set(name cuda_${name})
    set(signature ${arg_KEYS})
  endif()

  set(directory "${PROJECT_BINARY_DIR}/generated/kernels")
  set(outputs "")
  set(includes "")
  if(arg_HEADER)
    set(includes "#include \"${arg_HEADER}\"\n")
  endif()
  set(choices "")
  if(NOT isas)
    # The code that would call it still needs its signature.
    set(stem "${directory}/halmoe_${name}_absent")
    add_custom_command(
      OUTPUT "${stem}.h"
      COMMAND ${program} -g ${generator} -f halmoe_${name}_absent -o "${directory}" -e c_header
              target=${halmoe_target_${lowest_isa}}-${features}
      DEPENDS ${program}
      VERBATIM)
    set(declarations "${stem}.h")
    set(includes "#include \"kernels/halmoe_${name}_absent.h\"\n")
    list(TRANSFORM signature REPLACE "^([^[].*)$" "[[maybe_unused]] \\1")
    set(choices "  if (false) return decltype(&halmoe_${name}_absent){};\n")
  endif()
  foreach(isa IN LISTS isas)
    list(GET isas -1 last_isa)
    foreach(variant IN LISTS arg_VARIANTS)
      if("${variant}_${isa}" IN_LIST arg_WITHOUT)
        continue()
      endif()
      string(REPLACE "," ";" values ${variant})
      string(MAKE_C_IDENTIFIER "halmoe_${name}_${variant}_${isa}" function)
      set(parameters "")
      set(condition "has(features, Features::${isa})")
      if(isa STREQUAL last_isa)
        set(condition true)
      endif()
      foreach(key value IN ZIP_LISTS arg_KEYS values)
        if(key MATCHES "^(.+) (.+)$")
          list(APPEND parameters "${CMAKE_MATCH_2}=${value}")
          if(CMAKE_MATCH_1 STREQUAL "int")
            string(APPEND condition " && ${CMAKE_MATCH_2} == ${value}")
          else()
            string(APPEND condition " && ${CMAKE_MATCH_2} == ${CMAKE_MATCH_1}::${value}")
          endif()
        endif()
      endforeach()
      set(stem "${directory}/${function}")
      add_custom_command(
        OUTPUT "${stem}.o" "${stem}.h"
        BYPRODUCTS "${stem}.stmt"
        COMMAND ${program} -g ${generator} -f ${function} -o "${directory}" -e object,c_header,stmt
                target=${halmoe_target_${isa}}-${features} ${parameters}
        COMMAND "${CMAKE_OBJCOPY}" ${halmoe_hook_renames} "${stem}.o"
        DEPENDS ${program}
        COMMENT "Generating ${function}"
        VERBATIM)
      # For bench/experiments and tests/emulation, which build the same kernel in other ways.
      set_property(GLOBAL PROPERTY ${function}_recipe "${CMAKE_CURRENT_SOURCE_DIR}/${arg_SOURCE}"
                   ${generator} target=${halmoe_target_${isa}}-${features} ${parameters})
      list(APPEND outputs "${stem}.o" "${stem}.h")
      string(APPEND includes "#include \"kernels/${function}.h\"\n")
      string(APPEND choices "  if (${condition}) return &${function};\n")
    endforeach()
  endforeach()

  list(JOIN signature ", " signature)
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernel.h.in" "${directory}/${name}.h" @ONLY)
  add_custom_target(halmoe_kernel_${name} DEPENDS ${outputs} ${declarations})
  set_property(GLOBAL APPEND PROPERTY ${arg_TARGET}_kernel_targets halmoe_kernel_${name})
  set_property(GLOBAL APPEND PROPERTY ${arg_TARGET}_kernel_outputs ${outputs})
endfunction()

# Puts the kernels declared for `library` into it.
function(halmoe_link_kernels library)
  get_property(targets GLOBAL PROPERTY ${library}_kernel_targets)
  get_property(outputs GLOBAL PROPERTY ${library}_kernel_outputs)
  if(HALMOE_CHECKED_KERNELS)
    # Assertions report through a Halide runtime.
    list(APPEND outputs "${PROJECT_BINARY_DIR}/generated/${library}_runtime.o")
    add_custom_command(
      OUTPUT "${PROJECT_BINARY_DIR}/generated/${library}_runtime.o"
      COMMAND halmoe_generate_copy -r ${library}_runtime -o "${PROJECT_BINARY_DIR}/generated"
              -e object target=${Halide_CMAKE_TARGET}
      VERBATIM)
  endif()
  if(HALMOE_KERNELS_FROM)
    string(REPLACE "${PROJECT_BINARY_DIR}/" "${HALMOE_KERNELS_FROM}/" outputs "${outputs}")
    target_include_directories(${library} SYSTEM PRIVATE "${HALMOE_KERNELS_FROM}/generated")
  else()
    add_dependencies(${library} ${targets})
  endif()
  target_sources(${library} PRIVATE ${outputs})
  target_link_libraries(${library} PRIVATE $<BUILD_LOCAL_INTERFACE:halmoe_internal>)
endfunction()

# The private headers, for the library itself and for the benchmarks.
add_library(halmoe_internal INTERFACE)
target_include_directories(halmoe_internal INTERFACE "${PROJECT_SOURCE_DIR}")
target_include_directories(halmoe_internal SYSTEM INTERFACE "${PROJECT_BINARY_DIR}/generated")
target_link_libraries(halmoe_internal INTERFACE Halide::Runtime)
