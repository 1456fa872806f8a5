file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "/src/c/[^/]*$")
file(GLOB headers CONFIGURE_DEPENDS include/halmoe/*.h)
file(GLOB c_headers include/halmoe/c_api.h include/halmoe/dlpack.h)
list(REMOVE_ITEM headers ${c_headers})

add_library(halmoe STATIC ${sources})
add_library(halmoe::halmoe ALIAS halmoe)
target_sources(halmoe PUBLIC FILE_SET HEADERS BASE_DIRS include FILES ${headers})
target_compile_features(halmoe PUBLIC cxx_std_20)
target_compile_options(halmoe PRIVATE ${halmoe_wrapper_options})
target_link_libraries(halmoe PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
halmoe_link_kernels(halmoe)

list(JOIN halmoe_isas "," built_isas)
set_source_files_properties(src/core/isa.cpp PROPERTIES
  COMPILE_DEFINITIONS "HALMOE_BUILT_ISAS=${built_isas}")
set_source_files_properties(src/core/context.cpp PROPERTIES
  COMPILE_DEFINITIONS "HALMOE_VERSION=\"${PROJECT_VERSION}\"")

add_subdirectory(src/c)
