# fusile_embed(<target> <namespace> <name> <file>...)
#
# Joins the files into one text, which `#include "embedded/<name>.h"` gives to the target as the
# string_view `<namespace>::<name>`. `#pragma once` and `#include "..."` lines are left out, so the
# files can be both headers that tests include and parts of one header-free source.

if(NOT CMAKE_SCRIPT_MODE_FILE)
  # All the headers, for tools that read the sources without building them.
  add_custom_target(fusile_embedded)

  function(fusile_embed target namespace name)
    set(folder ${PROJECT_BINARY_DIR}/generated)
    set(header ${folder}/embedded/${name}.h)
    add_custom_command(
      OUTPUT ${header}
      COMMAND ${CMAKE_COMMAND} -Dheader=${header} -Dnamespace=${namespace} -Dname=${name}
              "-Dfiles=${ARGN}" -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      DEPENDS ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
      COMMENT "Embedding ${name}"
      VERBATIM)
    target_sources(${target} PRIVATE ${header})
    add_custom_target(embed_${name} DEPENDS ${header})
    add_dependencies(fusile_embedded embed_${name})
    add_dependencies(${target} embed_${name})
    target_include_directories(${target} PRIVATE ${folder})
  endfunction()
  return()
endif()

set(text "")
foreach(file IN LISTS files)
  file(READ ${file} part)
  string(REGEX REPLACE "\n(#pragma once|#include \")[^\n]*" "" part "\n${part}")
  string(APPEND text "${part}")
endforeach()

file(WRITE ${header} "#pragma once\n#include <string_view>\nnamespace ${namespace} {\n"
  "inline constexpr char ${name}_text[] = R\"embedded(${text})embedded\";\n"
  "inline constexpr std::string_view ${name}{${name}_text, sizeof(${name}_text) - 1};\n}\n")
