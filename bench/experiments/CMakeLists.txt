# Kernels under other schedules. Each is left as a static library with its header, and as a module
# that runs in its kernel's place. Nothing here is in the default build. docs/schedules.md explains it.

set(HALMOE_SCHEDULES "" CACHE STRING
    "Kernels to build under another schedule, such as gather_bf16_avx2=Adams2019:beam_size=1")
set(HALMOE_SCHEDULE_PLUGINS "" CACHE STRING "Autoscheduler plugins, besides Halide's own")
set(HALMOE_SCHEDULE_MODEL qwen3 CACHE STRING "The model whose sizes autoschedulers are told")
set(HALMOE_SCHEDULE_TOKENS 0 CACHE STRING "The tokens that they are told, or 0 for each kernel's own")

# The Python package again, with every call of a kernel sent through a switch.
get_property(headers GLOBAL PROPERTY halmoe_kernel_outputs)
list(FILTER headers INCLUDE REGEX "\\.h$")
set(switches "#include \"bench/experiments/switch.h\"\n")
set(wraps "")
foreach(header IN LISTS headers)
  cmake_path(GET header STEM function)
  string(APPEND switches "#include \"${header}\"\nHALMOE_SWITCH(${function})\n")
  list(APPEND wraps "LINKER:--wrap=${function}")
endforeach()
file(CONFIGURE OUTPUT switches.cpp CONTENT "${switches}")
add_library(halmoe_switchable MODULE
            device_memory.cpp switch.cpp task_sizes.cpp "${CMAKE_CURRENT_BINARY_DIR}/switches.cpp"
            $<TARGET_OBJECTS:_native>)
target_link_libraries(halmoe_switchable PRIVATE halmoe_internal
                      $<TARGET_PROPERTY:_native,LINK_LIBRARIES>)
target_link_options(halmoe_switchable PRIVATE ${wraps})
set(package "${CMAKE_CURRENT_BINARY_DIR}/halmoe")
set_target_properties(halmoe_switchable PROPERTIES
  PREFIX "" OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "${package}")
halmoe_link_python_sources("${package}")

# The linkable layer and matmuls as they ship, for experiments/linkable.py.
add_library(halmoe_linkable MODULE linkable.cpp)
foreach(name IN ITEMS moe grouped_mm gather_mm grouped_mm_wgrad)
  foreach(type IN ITEMS f32 f16 bf16)
    target_link_libraries(halmoe_linkable PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,halmoe_${name}_${type}>)
  endforeach()
endforeach()
target_link_libraries(halmoe_linkable PRIVATE halmoe::halide_runtime)

function(experiment_program program source)
  if(NOT TARGET ${program})
    add_executable(${program} "${source}")
    target_link_libraries(${program} PRIVATE Halide::Generator halmoe_generator_pch)
    target_precompile_headers(${program} REUSE_FROM halmoe_generator_pch)
    target_compile_definitions(${program} PRIVATE ${ARGN})
  endif()
endfunction()

# Compiles `variant`.o with the rest of the arguments, and makes the library and the module of it.
function(experiment_variant variant program sizes)
  set(module_object ${variant}_hooked.o)
  set(renames "")
  if(ARGN MATCHES user_context)
    set(renames ${halmoe_hook_renames})
    foreach(hook IN ITEMS cuda_device_interface device_malloc device_free device_free_as_destructor)
      list(APPEND renames --redefine-sym halide_${hook}=halmoe_${hook})
    endforeach()
  endif()
  add_custom_command(
    OUTPUT ${variant}.o ${module_object}
    COMMAND "${CMAKE_COMMAND}" -E env "HALMOE_ESTIMATES=${sizes}" $<TARGET_FILE:${program}>
            -n ${variant} -o . -e object,c_header,stmt,assembly,schedule ${ARGN}
    COMMAND "${CMAKE_OBJCOPY}" ${renames} ${variant}.o ${module_object}
    DEPENDS ${program} ${sizes}
    VERBATIM)
  add_library(${variant}_static STATIC ${variant}.o "${halmoe_runtime_object}")
  set_target_properties(${variant}_static PROPERTIES OUTPUT_NAME ${variant} LINKER_LANGUAGE CXX)
  add_dependencies(${variant}_static halmoe_halide_runtime)
  if(sizes)
    add_dependencies(${variant}_static halmoe_estimates)
  endif()

  add_library(${variant} MODULE ${module_object})
  set_target_properties(${variant} PROPERTIES PREFIX "" LINKER_LANGUAGE CXX)
  target_link_libraries(${variant} PRIVATE halmoe::halide_runtime)
  add_dependencies(${variant} ${variant}_static)
  add_dependencies(halmoe_schedules ${variant})
endfunction()

get_target_property(halmoe_runtime_object halmoe_halide_runtime SOURCES)
get_target_property(halide_include Halide::Runtime HEADER_DIRS)
foreach(header IN ITEMS HalideRuntime.h HalideBuffer.h)
  configure_file("${halide_include}/${header}" ${header} COPYONLY)
endforeach()

add_custom_target(halmoe_schedules)
set(estimates "${CMAKE_CURRENT_BINARY_DIR}/estimates/${HALMOE_SCHEDULE_MODEL}-${HALMOE_SCHEDULE_TOKENS}")
set(recorded "")
foreach(entry IN LISTS HALMOE_SCHEDULES)
  string(REGEX MATCH "^([^=]+)=(([^:]+):?(.*))$" matched "${entry}")
  set(function halmoe_${CMAKE_MATCH_1})
  string(MAKE_C_IDENTIFIER "${function}_${CMAKE_MATCH_2}" variant)
  set(schedule ${CMAKE_MATCH_3})
  string(REPLACE "," ";" parameters "${CMAKE_MATCH_4}")
  get_property(arguments GLOBAL PROPERTY ${function}_recipe)
  if(NOT arguments)
    message(FATAL_ERROR "HALMOE_SCHEDULES has '${entry}', but an entry is KERNEL=SCHEDULE, where "
                        "halmoe_KERNEL.o is an object of generated/kernels in the build, or KERNEL "
                        "is a linkable kernel such as grouped_mm_bf16_avx2")
  endif()
  list(POP_FRONT arguments source generator)
  get_property(symbol GLOBAL PROPERTY ${function}_symbol)
  if(NOT symbol)
    set(symbol ${function})
  endif()
  set(kernel ${generator})
  if(function MATCHES "_cuda$")
    set(kernel cuda_${generator})
  elseif(NOT kernel MATCHES "^xla_(move|complex)")
    # Another schedule may reach outside a buffer and still give the right result. XLA's movers
    # address all memory as one buffer, which Halide's assertions refuse under any schedule.
    list(TRANSFORM arguments REPLACE "-no_asserts" "")
  endif()

  set(named "${PROJECT_SOURCE_DIR}/schedules/named/${kernel}/${schedule}.h")
  set(plugins ${HALMOE_SCHEDULE_PLUGINS})
  if(TARGET Halide::${schedule})
    set(plugins $<TARGET_FILE:Halide::${schedule}>)
  endif()
  set(sizes "")
  if(EXISTS "${named}" AND NOT TARGET Halide::${schedule})
    set(program halmoe_generate_${kernel}_${schedule})
    experiment_program(${program} "${source}" HALMOE_EXPERIMENT="bench/experiments/named.h"
                       HALMOE_NAMED_SCHEDULE="${named}")
  elseif(plugins)
    file(RELATIVE_PATH program "${PROJECT_SOURCE_DIR}/generators" "${source}")
    string(MAKE_C_IDENTIFIER halmoe_autoschedule_${program} program)
    experiment_program(${program} "${source}" HALMOE_EXPERIMENT="bench/experiments/estimated.h")
    set(sizes "${estimates}/${function}.txt")
    list(APPEND recorded ${function})
    list(JOIN plugins "," plugins)
    list(TRANSFORM parameters PREPEND autoscheduler.)
    list(APPEND arguments -p "${plugins}" autoscheduler=${schedule})
  else()
    message(FATAL_ERROR "'${schedule}' is no autoscheduler, and ${named} does not exist")
  endif()
  experiment_variant(${variant} ${program} "${sizes}" -g ${generator} -f ${symbol} ${arguments}
                     ${parameters})
endforeach()

if(recorded)
  list(REMOVE_DUPLICATES recorded)
  list(TRANSFORM recorded REPLACE ".+" "${estimates}/\\0.txt" OUTPUT_VARIABLE files)
  add_custom_command(
    OUTPUT ${files}
    COMMAND "${CMAKE_COMMAND}" -E env --modify
            "PYTHONPATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}:${PROJECT_SOURCE_DIR}/bench"
            "${Python_EXECUTABLE}" -m experiments.record ${HALMOE_SCHEDULE_MODEL}
            ${HALMOE_SCHEDULE_TOKENS} "${estimates}" ${recorded}
    DEPENDS halmoe_switchable ../comparison/calls.py device.py kernels.py linkable.py record.py
    COMMENT "Recording the sizes that kernels get from ${HALMOE_SCHEDULE_MODEL}"
    VERBATIM)
  add_custom_target(halmoe_estimates DEPENDS ${files})
endif()
