# The C++ API as one shared library.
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

add_dependencies(fusile fusile_sim)
set_target_properties(fusile PROPERTIES BUILD_RPATH $<TARGET_FILE_DIR:fusile_sim>)
