# The C API that runs exported models, as a shared and a static library. Its sources are listed, and
# the shared library may leave nothing undefined, so that none of the compiler can come with it.
file(GLOB runtime_sources CONFIGURE_DEPENDS src/model/*.cpp src/support/*.cpp)
foreach(name
    cpu/device cpu/launcher cpu/levels cpu/threads
    cuda/context cuda/device cuda/driver cuda/launch_graph cuda/launcher cuda/library
    runtime/archive runtime/arena runtime/arithmetic runtime/block runtime/digest
    runtime/environment runtime/execute runtime/file runtime/launch_graph runtime/plan runtime/pool
    runtime/prepared_plan runtime/processors runtime/replay runtime/stats runtime/tensor
    runtime/weights runtime/workers sym/expr sym/print)
  list(APPEND runtime_sources ${PROJECT_SOURCE_DIR}/src/${name}.cpp)
endforeach()

add_library(fusile_runtime_objects OBJECT ${runtime_sources})
add_library(fusile_c_api OBJECT api/c/runtime.cpp)
target_include_directories(fusile_c_api PRIVATE include)
foreach(target fusile_runtime_objects fusile_c_api)
  target_include_directories(${target} PRIVATE src)
  target_compile_options(${target} PRIVATE ${FUSILE_WARNINGS})
endforeach()

set(objects $<TARGET_OBJECTS:fusile_runtime_objects> $<TARGET_OBJECTS:fusile_c_api>)
add_library(fusile_runtime SHARED ${objects})
add_library(fusile_runtime_static STATIC ${objects})
foreach(name runtime runtime_static)
  add_library(fusile::${name} ALIAS fusile_${name})
  set_target_properties(fusile_${name} PROPERTIES EXPORT_NAME ${name})
  target_sources(fusile_${name} PUBLIC FILE_SET HEADERS BASE_DIRS include
                 FILES include/fusile/runtime.h include/fusile/dlpack.h)
  target_link_libraries(fusile_${name} PRIVATE gomp stdc++ m pthread ${CMAKE_DL_LIBS})
endforeach()
set_target_properties(fusile_runtime_static PROPERTIES OUTPUT_NAME fusile_runtime)
set_target_properties(fusile_runtime PROPERTIES SOVERSION 1)
# OpenMP's threads and a fork handler outlive a dlclose, so the library stays loaded.
target_link_options(fusile_runtime PRIVATE LINKER:-z,nodelete
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/api/c/exports.map)
if(NOT FUSILE_SANITIZE)  # Clang leaves the sanitizers' own functions undefined.
  target_link_options(fusile_runtime PRIVATE LINKER:--no-undefined)
endif()
