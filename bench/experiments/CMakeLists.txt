# Kernels under other schedules, each a module that runs in its kernel's place. Nothing here is in
# the default build. docs/schedules.md explains it.

set(HALMOE_SCHEDULES "" CACHE STRING
    "Kernels to build under another schedule, such as gather_bf16_avx2=Adams2019")
set(HALMOE_SCHEDULE_MODEL qwen3 CACHE STRING "The model whose sizes autoschedulers are told")
set(HALMOE_SCHEDULE_TOKENS 0 CACHE STRING "The tokens that they are told, or 0 for each kernel's own")

# The Python package again, with every call of a kernel sent through a switch.
get_property(headers GLOBAL PROPERTY halmoe_kernel_outputs)
list(FILTER headers INCLUDE REGEX "\\.h$")
list(FILTER headers EXCLUDE REGEX "_cuda\\.h$")
set(switches "#include \"bench/experiments/switch.h\"\n")
set(wraps "")
foreach(header IN LISTS headers)
  cmake_path(GET header STEM function)
  string(APPEND switches "#include \"${header}\"\nHALMOE_SWITCH(${function})\n")
  list(APPEND wraps "LINKER:--wrap=${function}")
endforeach()
file(CONFIGURE OUTPUT switches.cpp CONTENT "${switches}")
add_library(halmoe_switchable MODULE
            switch.cpp "${CMAKE_CURRENT_BINARY_DIR}/switches.cpp" $<TARGET_OBJECTS:_native>)
target_link_libraries(halmoe_switchable PRIVATE halmoe_internal
                      $<TARGET_PROPERTY:_native,LINK_LIBRARIES>)
target_link_options(halmoe_switchable PRIVATE ${wraps})
set(package "${CMAKE_CURRENT_BINARY_DIR}/halmoe")
set_target_properties(halmoe_switchable PROPERTIES
  PREFIX "" OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "${package}")
halmoe_link_python_sources("${package}")

function(experiment_program program source)
  if(NOT TARGET ${program})
    add_executable(${program} "${source}")
    target_link_libraries(${program} PRIVATE Halide::Generator halmoe_generator_pch)
    target_precompile_headers(${program} REUSE_FROM halmoe_generator_pch)
    target_compile_definitions(${program} PRIVATE ${ARGN})
  endif()
endfunction()

if(HALMOE_SCHEDULES)
  add_halide_runtime(halmoe_variant_runtime TARGETS ${halmoe_target_baseline})
endif()
add_custom_target(halmoe_schedules)
set(estimates "${CMAKE_CURRENT_BINARY_DIR}/estimates/${HALMOE_SCHEDULE_MODEL}-${HALMOE_SCHEDULE_TOKENS}")
set(recorded "")
foreach(entry IN LISTS HALMOE_SCHEDULES)
  string(REGEX MATCH "^(.+)=(.+)$" matched "${entry}")
  set(function halmoe_${CMAKE_MATCH_1})
  set(schedule ${CMAKE_MATCH_2})
  get_property(arguments GLOBAL PROPERTY ${function}_recipe)
  if(NOT arguments OR function MATCHES "_cuda$")
    message(FATAL_ERROR "HALMOE_SCHEDULES has '${entry}', but an entry is KERNEL=SCHEDULE, where "
                        "halmoe_KERNEL.o is a CPU object of generated/kernels in the build")
  endif()
  list(POP_FRONT arguments source kernel)
  # Another schedule may reach outside a buffer and still give the right result. XLA's movers
  # address all memory as one buffer, which Halide's assertions refuse under any schedule.
  if(NOT kernel MATCHES "^xla_(move|complex)")
    list(TRANSFORM arguments REPLACE "-no_asserts" "")
  endif()
  set(variant ${function}_${schedule})
  set(named "${PROJECT_SOURCE_DIR}/schedules/named/${kernel}/${schedule}.h")
  set(sizes "")
  if(TARGET Halide::${schedule})
    file(RELATIVE_PATH program "${PROJECT_SOURCE_DIR}/generators" "${source}")
    string(MAKE_C_IDENTIFIER halmoe_autoschedule_${program} program)
    experiment_program(${program} "${source}" HALMOE_EXPERIMENT="bench/experiments/estimated.h")
    set(sizes "${estimates}/${function}.txt")
    list(APPEND recorded ${function})
    list(APPEND arguments -p $<TARGET_FILE:Halide::${schedule}> autoscheduler=${schedule})
  elseif(EXISTS "${named}")
    set(program halmoe_generate_${kernel}_${schedule})
    experiment_program(${program} "${source}" HALMOE_EXPERIMENT="bench/experiments/named.h"
                       HALMOE_NAMED_SCHEDULE="${named}")
  else()
    message(FATAL_ERROR "'${schedule}' is no autoscheduler, and ${named} does not exist")
  endif()
  add_custom_command(
    OUTPUT ${variant}.o
    COMMAND "${CMAKE_COMMAND}" -E env "HALMOE_ESTIMATES=${sizes}" $<TARGET_FILE:${program}>
            -g ${kernel} -f halmoe_variant -n ${variant} -o . -e object,stmt,assembly,schedule
            ${arguments}
    COMMAND "${CMAKE_OBJCOPY}" --redefine-sym halide_do_par_for=halmoe_do_par_for ${variant}.o
    DEPENDS ${program} ${sizes}
    VERBATIM)
  add_library(${variant} MODULE ${variant}.o)
  set_target_properties(${variant} PROPERTIES PREFIX "" LINKER_LANGUAGE CXX)
  target_link_libraries(${variant} PRIVATE halmoe_variant_runtime)
  add_dependencies(halmoe_schedules ${variant})
  if(sizes)
    add_dependencies(${variant} halmoe_estimates)
  endif()
endforeach()

if(recorded)
  list(REMOVE_DUPLICATES recorded)
  list(TRANSFORM recorded REPLACE ".+" "${estimates}/\\0.txt" OUTPUT_VARIABLE files)
  add_custom_command(
    OUTPUT ${files}
    COMMAND "${CMAKE_COMMAND}" -E env "PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}:${PROJECT_SOURCE_DIR}/bench"
            "${Python_EXECUTABLE}" -m experiments.record ${HALMOE_SCHEDULE_MODEL}
            ${HALMOE_SCHEDULE_TOKENS} "${estimates}" ${recorded}
    DEPENDS halmoe_switchable kernels.py record.py
    COMMENT "Recording the sizes that kernels get from ${HALMOE_SCHEDULE_MODEL}"
    VERBATIM)
  add_custom_target(halmoe_estimates DEPENDS ${files})
endif()
