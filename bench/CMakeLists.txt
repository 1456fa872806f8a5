add_subdirectory(native)
set_target_properties(halmoe_demo halmoe_ceilings halmoe_bench PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

if(HALMOE_BUILD_PYTHON)
  add_subdirectory(experiments EXCLUDE_FROM_ALL)
endif()
