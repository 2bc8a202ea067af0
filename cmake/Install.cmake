include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tenter)
install(TARGETS tenter EXPORT tenter-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT tenter-targets NAMESPACE tenter:: DESTINATION ${package_dir})

configure_package_config_file(cmake/tenter-config.cmake.in tenter-config.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(tenter-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tenter-config.cmake
              ${PROJECT_BINARY_DIR}/tenter-config-version.cmake
        DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  include(CPack)
endif()
