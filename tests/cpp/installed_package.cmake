# Installs the build in BUILD, then builds and runs a copy of the example against that alone.
set(scratch ${BUILD}/installed_package)
file(REMOVE_RECURSE ${scratch})
file(COPY ${EXAMPLE}/ DESTINATION ${scratch}/source)

function(run)
  execute_process(COMMAND ${ARGV} WORKING_DIRECTORY ${scratch} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

run(${CMAKE_COMMAND} --install ${BUILD} --component libraries --prefix ${scratch}/prefix)
run(${CMAKE_COMMAND} -S source -B build -G ${GENERATOR} -DCMAKE_PREFIX_PATH=${scratch}/prefix
    -DCMAKE_CXX_COMPILER=${COMPILER} "-DCMAKE_CXX_FLAGS=${FLAGS}")
run(${CMAKE_COMMAND} --build build)
run(build/swap_columns)
run(${CMAKE_COMMAND} -E env FUSILE_TARGET=cuda-sim build/swap_columns)
