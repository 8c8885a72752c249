cmake_minimum_required(VERSION 3.25)
project(fusile_sim LANGUAGES CXX)

file(GLOB_RECURSE sim_sources CONFIGURE_DEPENDS src/*.cpp)
add_library(fusile_sim SHARED ${sim_sources})
target_include_directories(fusile_sim PUBLIC include PRIVATE src)
set_target_properties(fusile_sim PROPERTIES
  CXX_STANDARD 20 CXX_EXTENSIONS OFF CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# Half of the build time would go to reading the same headers. The instructions, which are what
# gets edited, still compile on their own.
file(GLOB instructions src/instructions/*.cpp)
set_source_files_properties(${instructions} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(fusile_sim PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
# Optimised in every build type, since most tests run on it. Integers wrap and floating-point
# operations round one at a time, as the instructions that they implement do.
target_compile_options(fusile_sim PRIVATE
  -O2 -Wall -Wextra -fwrapv -ffp-contract=off -fno-math-errno -fno-trapping-math)
# The driver's names must bind within this library even when a real driver is loaded too.
target_link_options(fusile_sim PRIVATE -Wl,-Bsymbolic)
