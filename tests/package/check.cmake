# Installs the build in BUILD, then builds and runs the README's C++ against that package.
set(work ${BUILD}/package_test)
file(REMOVE_RECURSE ${work})

file(READ ${CMAKE_CURRENT_LIST_DIR}/../../README.md readme)
string(REGEX MATCH "```cpp\n([^`]*)```" block "${readme}")
file(WRITE ${work}/readme.cpp "${CMAKE_MATCH_1}")

function(run)
  execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${work}/prefix)
run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR} -B ${work}/build -G ${GENERATOR}
    -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_PREFIX_PATH=${work}/prefix -DTorch_DIR=${Torch_DIR}
    -DREADME_CODE=${work}/readme.cpp)
run(${CMAKE_COMMAND} --build ${work}/build)
execute_process(COMMAND ${work}/build/consumer OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
if(NOT output STREQUAL "fused\nstepwise: \"cell.h_k\" has hooks\nfused\n")
  message(FATAL_ERROR "The README's program printed:\n${output}")
endif()
