# What `cmake --install` installs. Every path in it is relative, so the prefix may be moved.
# The component `runtime` is all that a program needs to run bundles; the rest is `development`.
include(CMakePackageConfigHelpers)
include(InlayPublicHeaders)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/inlay")
set(pkg_config_dir "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
set(staging_dir "${PROJECT_BINARY_DIR}/package")
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)

function(inlay_install_target target name component library_path)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "${library_path}")
  install(TARGETS ${target} EXPORT inlay_targets
    LIBRARY COMPONENT ${component} NAMELINK_COMPONENT development
    INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
endfunction()

function(inlay_install_pkg_config name)
  set(here "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig")
  file(RELATIVE_PATH to_bin "${here}" "${CMAKE_INSTALL_FULL_BINDIR}")
  file(RELATIVE_PATH to_include "${here}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name}.pc.in" "${staging_dir}/${name}.pc" @ONLY)
  install(FILES "${staging_dir}/${name}.pc" DESTINATION "${pkg_config_dir}")
endfunction()

inlay_install_target(inlay_runtime runtime runtime "")
inlay_install_pkg_config(inlay-runtime)
if(INLAY_BUILD_COMPILER)
  file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  inlay_install_target(inlay inlay development "$ORIGIN")
  inlay_install_target(inlay_cli cli development "$ORIGIN/${bin_to_lib}")
  inlay_install_pkg_config(inlay)
  install(DIRECTORY docs TYPE DOC)
  install(FILES README.md TYPE DOC)
  # The docs link to them, as examples.
  install(DIRECTORY dsl/kernels DESTINATION "${CMAKE_INSTALL_DOCDIR}/dsl")
else()
  list(FILTER INLAY_UMBRELLA_HEADERS INCLUDE REGEX "^runtime/")
  list(FILTER INLAY_PUBLIC_HEADERS INCLUDE REGEX "^runtime/")
endif()

install(FILES ${INLAY_UMBRELLA_HEADERS} DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/inlay")
foreach(header IN LISTS INLAY_PUBLIC_HEADERS)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/inlay/${folder}")
endforeach()

install(EXPORT inlay_targets NAMESPACE inlay:: FILE inlayTargets.cmake DESTINATION "${package_dir}")
write_basic_package_version_file("${staging_dir}/inlayConfigVersion.cmake"
  COMPATIBILITY SameMajorVersion)
install(FILES "${CMAKE_CURRENT_LIST_DIR}/inlayConfig.cmake" "${CMAKE_CURRENT_LIST_DIR}/InlayBundle.cmake"
  "${staging_dir}/inlayConfigVersion.cmake" DESTINATION "${package_dir}")

install(FILES LICENSE NOTICE TYPE DOC COMPONENT runtime)
