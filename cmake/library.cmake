# The C++ API as one shared library, and the package that find_package(fusile) finds.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(GLOB api_sources CONFIGURE_DEPENDS api/*.cpp)
add_library(fusile SHARED ${api_sources})
add_library(fusile::fusile ALIAS fusile)
set_target_properties(fusile PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_sources(fusile PUBLIC FILE_SET HEADERS BASE_DIRS include FILES include/fusile/fusile.h)
target_compile_features(fusile PUBLIC cxx_std_20)
target_compile_options(fusile PRIVATE ${FUSILE_WARNINGS})
target_link_libraries(fusile PRIVATE fusile_core)
target_link_options(fusile PRIVATE LINKER:--exclude-libs,ALL)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fusile)
write_basic_package_version_file(fusile-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS fusile EXPORT fusile LIBRARY FILE_SET HEADERS)
install(EXPORT fusile NAMESPACE fusile:: FILE fusile-config.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/fusile-config-version.cmake DESTINATION ${package_folder})
add_dependencies(fusile fusile_sim)
set_target_properties(fusile PROPERTIES BUILD_RPATH $<TARGET_FILE_DIR:fusile_sim>)
install(TARGETS fusile_sim LIBRARY)
