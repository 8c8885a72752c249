# What find_package(fusile) and pkg-config find. A wheel has the runtime alone, in its own folder.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(targets fusile_runtime fusile_runtime_static)
if(SKBUILD)
  set(libraries fusile/lib)
  set(headers fusile/include)
  set(component COMPONENT python)
else()
  list(APPEND targets fusile)
  set(libraries ${CMAKE_INSTALL_LIBDIR})
  set(headers ${CMAKE_INSTALL_INCLUDEDIR})
  install(TARGETS fusile_sim LIBRARY)
endif()

install(TARGETS ${targets} EXPORT fusile
        LIBRARY DESTINATION ${libraries} ${component}
        ARCHIVE DESTINATION ${libraries} ${component}
        FILE_SET HEADERS DESTINATION ${headers} ${component})
install(EXPORT fusile NAMESPACE fusile:: FILE fusile-config.cmake
        DESTINATION ${libraries}/cmake/fusile ${component})
write_basic_package_version_file(fusile-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/fusile-config-version.cmake
        DESTINATION ${libraries}/cmake/fusile ${component})

file(RELATIVE_PATH libraries_to_headers /${libraries} /${headers})
configure_file(cmake/fusile-runtime.pc.in fusile-runtime.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/fusile-runtime.pc DESTINATION ${libraries}/pkgconfig
        ${component})
