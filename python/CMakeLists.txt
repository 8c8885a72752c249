find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${bindings})
target_compile_options(_core PRIVATE ${FUSILE_WARNINGS})
target_link_libraries(_core PRIVATE fusile_core)
set_source_files_properties(bindings/module.cpp PROPERTIES
  COMPILE_DEFINITIONS FUSILE_VERSION="${PROJECT_VERSION}")
# Export only the module's entry point: nothing can then clash with another library's symbols.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

set(libraries _core fusile_sim)
add_custom_target(fusile_python DEPENDS ${libraries} fusile_runtime fusile_runtime_static)

if(SKBUILD)
  install(TARGETS ${libraries} LIBRARY DESTINATION fusile COMPONENT python)
else()
  # Complete the package where it lies, for PYTHONPATH=python.
  set_target_properties(${libraries} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/fusile)
endif()
