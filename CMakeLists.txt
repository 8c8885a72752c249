cmake_minimum_required(VERSION 3.25)
project(fusile VERSION 0.1.0 LANGUAGES CXX)

option(FUSILE_PYTHON "Build the Python extension, which needs nanobind" OFF)
option(FUSILE_TESTS "Build the C++ tests, which need GoogleTest" OFF)
option(FUSILE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(FUSILE_WARNINGS -Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers)
# -O3 only adds build time and g++ 12's false warnings: the hot loops are in generated kernels.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
include(cmake/embed.cmake)

if(FUSILE_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -O0 -g1)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

include(cmake/runtime.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(REMOVE_ITEM sources ${runtime_sources})
add_library(fusile_core STATIC ${sources} $<TARGET_OBJECTS:fusile_runtime_objects>)
target_include_directories(fusile_core PUBLIC src)
target_compile_options(fusile_core PRIVATE ${FUSILE_WARNINGS})
# GCC's OpenMP runtime with either compiler, because it is the one whose threads PyTorch uses.
target_link_libraries(fusile_core PRIVATE gomp pthread ${CMAKE_DL_LIBS})
if(CMAKE_BUILD_TYPE STREQUAL Release)
  # Users wait for this build, and this saves a fifth of it. Other builds catch missing includes.
  target_precompile_headers(fusile_core PRIVATE <algorithm> <functional> <map> <memory> <optional>
                            <set> <span> <string> <unordered_map> <variant> <vector>)
endif()

set(prelude src/cpu/prelude)
fusile_embed(fusile_core fusile::cpu kPrelude ${prelude}/vector.h ${prelude}/memory.h
             ${prelude}/compare.h ${prelude}/narrow.h ${prelude}/convert.h
             ${prelude}/arithmetic.h ${prelude}/loops.h)
fusile_embed(fusile_core fusile::cpu kPreludeMath ${prelude}/coefficients.h ${prelude}/polynomial.h
             ${prelude}/exponential.h ${prelude}/logarithm.h ${prelude}/trigonometric.h
             ${prelude}/special.h ${prelude}/math.h)
fusile_embed(fusile_core fusile::cpu kPreludeTranspose ${prelude}/transpose.h)
fusile_embed(fusile_core fusile::cpu kPreludeMatmul ${prelude}/matmul.h ${prelude}/matmul_inline.h)
fusile_embed(fusile_core fusile::cpu kPreludeMatmulRoutine ${prelude}/matmul_instructions.h
             ${prelude}/matmul_pack.h ${prelude}/matmul_prefetch.h ${prelude}/matmul_copy.h
             ${prelude}/matmul_blocked.h ${prelude}/matmul_streamed.h ${prelude}/matmul_row.h
             ${prelude}/matmul_small.h ${prelude}/matmul_routine.h ${prelude}/matmul_quantised.h)

set(prelude src/cuda/prelude)
fusile_embed(fusile_core fusile::cuda kCudaPrelude ${prelude}/convert.cuh ${prelude}/ops.cuh
             ${prelude}/indices.cuh ${prelude}/memory.cuh ${prelude}/team.cuh
             ${prelude}/slices.cuh ${prelude}/mma.cuh ${prelude}/hopper.cuh ${prelude}/hopper_matmul.cuh)

add_subdirectory(sim)

include(cmake/library.cmake)
include(cmake/install.cmake)

if(FUSILE_PYTHON)
  add_subdirectory(python)
endif()

if(FUSILE_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  file(GLOB tests CONFIGURE_DEPENDS tests/cpp/*_test.cpp)
  foreach(test ${tests})
    get_filename_component(name ${test} NAME_WE)
    add_executable(${name} ${test})
    if(name STREQUAL loader_test)
      # Without the compiler or the simulator, it builds quickly under the sanitizers.
      target_link_libraries(${name} PRIVATE fusile_runtime_static)
      target_include_directories(${name} PRIVATE src)
    elseif(name STREQUAL c_api_test)
      target_link_libraries(${name} PRIVATE fusile_runtime ${CMAKE_DL_LIBS})
      add_dependencies(${name} fusile_sim)
    else()
      target_link_libraries(${name} PRIVATE $<IF:$<STREQUAL:${name},api_test>,fusile,fusile_core>)
      add_dependencies(${name} fusile_sim)
    endif()
    target_link_libraries(${name} PRIVATE GTest::gtest_main)
    target_compile_definitions(${name} PRIVATE FUSILE_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
    set_target_properties(${name} PROPERTIES BUILD_RPATH $<TARGET_FILE_DIR:fusile_sim>)
    add_test(NAME ${name} COMMAND ${name})
    # AddressSanitizer's dlopen does not search its caller's run path.
    set_tests_properties(${name} PROPERTIES ENVIRONMENT_MODIFICATION
      LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:fusile_sim>)
  endforeach()
  # So that it loads CUDA kernels too.
  set_property(TEST loader_test PROPERTY ENVIRONMENT FUSILE_TARGET=cuda-sim)
  add_test(NAME installed_package COMMAND ${CMAKE_COMMAND}
    -DBUILD=${PROJECT_BINARY_DIR} -DEXAMPLE=${PROJECT_SOURCE_DIR}/examples/cpp
    -DGENERATOR=${CMAKE_GENERATOR} -DCOMPILER=${CMAKE_CXX_COMPILER}
    -DFLAGS=$<$<BOOL:${FUSILE_SANITIZE}>:-fsanitize=address,undefined>
    -P ${PROJECT_SOURCE_DIR}/tests/cpp/installed_package.cmake)
endif()
