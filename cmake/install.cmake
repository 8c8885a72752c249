# What find_package(fusile) and pkg-config find.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

write_basic_package_version_file(fusile-config-version.cmake COMPATIBILITY SameMinorVersion)

function(install_package component libraries headers)
  set(in_component COMPONENT ${component})
  install(TARGETS ${ARGN} EXPORT ${component}
          LIBRARY DESTINATION ${libraries} ${in_component}
          ARCHIVE DESTINATION ${libraries} ${in_component}
          FILE_SET HEADERS DESTINATION ${headers} ${in_component})
  install(EXPORT ${component} NAMESPACE fusile:: FILE fusile-config.cmake
          DESTINATION ${libraries}/cmake/fusile ${in_component})
  install(FILES ${PROJECT_BINARY_DIR}/fusile-config-version.cmake
          DESTINATION ${libraries}/cmake/fusile ${in_component})

  file(RELATIVE_PATH libraries_to_headers /${libraries} /${headers})
  configure_file(cmake/fusile-runtime.pc.in ${component}-package/fusile-runtime.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${component}-package/fusile-runtime.pc
          DESTINATION ${libraries}/pkgconfig ${in_component})
endfunction()

install_package(libraries ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR}
                fusile fusile_runtime fusile_runtime_static)
install(TARGETS fusile_sim LIBRARY COMPONENT libraries)
if(SKBUILD)
  # A wheel has the runtime alone, in its own folder.
  install_package(python fusile/lib fusile/include fusile_runtime fusile_runtime_static)
endif()
