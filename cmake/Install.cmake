# The C and C++ package. Every path in it is relative, so it can be moved. Only halmoe::algorithms
# needs Halide.

include(CMakePackageConfigHelpers)
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/halmoe")

get_property(linkable GLOBAL PROPERTY halmoe_linkable_libraries)
install(TARGETS halmoe halmoe_c halmoe_algorithms ${linkable} EXPORT halmoe
        FILE_SET HEADERS
        FILE_SET halide DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/halmoe/halide")
# They include each other by their paths in the repository.
set(algorithms_dir "${CMAKE_INSTALL_INCLUDEDIR}/halmoe/algorithms")
install(DIRECTORY generators/algorithms DESTINATION "${algorithms_dir}/generators")
install(DIRECTORY layouts schedules DESTINATION "${algorithms_dir}" PATTERN named EXCLUDE)
install(EXPORT halmoe NAMESPACE halmoe:: FILE halmoe-targets.cmake DESTINATION "${package_dir}")
write_basic_package_version_file("${PROJECT_BINARY_DIR}/halmoe-config-version.cmake"
                                 COMPATIBILITY SameMajorVersion)
install(FILES cmake/halmoe-config.cmake "${PROJECT_BINARY_DIR}/halmoe-config-version.cmake"
        DESTINATION "${package_dir}")

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR
           BASE_DIRECTORY "${CMAKE_INSTALL_FULL_LIBDIR}" OUTPUT_VARIABLE includedir_from_libdir)
function(halmoe_install_pkg_config name libraries)
  configure_file(cmake/halmoe.pc.in ${name}.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/${name}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()
halmoe_install_pkg_config(halmoe "-lhalmoe -pthread -ldl")
halmoe_install_pkg_config(halmoe-c -lhalmoe_c)

# halmoe::kernels carries Halide's runtime and its header.
install(FILES "${Halide_DIR}/../../../share/doc/Halide/LICENSE.txt" OPTIONAL
        DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/halmoe/halide")
