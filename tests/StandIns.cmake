# Kernels that a test program links ahead of the library's own, and that any CPU can run.

# Builds `function` again with these generator parameters, and appends the object to `list`.
function(halmoe_stand_in list function)
  get_property(arguments GLOBAL PROPERTY halmoe_${function}_recipe)
  list(POP_FRONT arguments source generator)
  if(NOT function MATCHES "_cuda$")
    list(GET halmoe_isas -1 lowest_isa)
    list(TRANSFORM arguments REPLACE "^target=.*-no_runtime"
         "target=${halmoe_target_${lowest_isa}}-no_runtime")
  endif()
  _halmoe_generator_program(${source} program)
  set(object "${CMAKE_CURRENT_BINARY_DIR}/${list}_${function}.o")
  add_custom_command(
    OUTPUT "${object}"
    COMMAND ${program} -g ${generator} -f halmoe_${function} -n ${list}_${function} -o . -e object
            ${arguments} ${ARGN}
    COMMAND "${CMAKE_OBJCOPY}" ${halmoe_hook_renames} "${object}"
    DEPENDS ${program}
    COMMENT "Generating a stand-in for halmoe_${function}"
    VERBATIM)
  set(${list} ${${list}} "${object}" PARENT_SCOPE)
endfunction()
