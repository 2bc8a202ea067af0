# Builds and runs a user's project in an empty folder. WAY is how it gets tenter: Install, CPack or
# FetchContent. The first two take the build in BUILD, and the last the checkout's last commit.
include(${CMAKE_CURRENT_LIST_DIR}/../CodeBlocks.cmake)
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../..)

function(run)
  execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(output_of variable folder)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${folder} COMMAND_ERROR_IS_FATAL ANY
                  OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(${variable} "${output}" PARENT_SCOPE)
endfunction()

output_of(work ${root} mktemp --directory)
file(COPY ${CMAKE_CURRENT_LIST_DIR}/ DESTINATION ${work}/source)
read_code_blocks(${root}/README.md code)
file(WRITE ${work}/source/readme.cpp "${code}")

if(WAY STREQUAL "Install")
  run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${work}/installed)
  file(RENAME ${work}/installed ${work}/moved)
  set(tenter -Dtenter_ROOT=${work}/moved)
elseif(WAY STREQUAL "CPack")
  run(${CPACK} --config ${BUILD}/CPackConfig.cmake -B ${work}/packed)
  file(GLOB archive ${work}/packed/*.tar.gz)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${work}/unpacked)
  file(GLOB prefix ${work}/unpacked/*)
  set(tenter -Dtenter_ROOT=${prefix})
else()
  output_of(commit ${root} git rev-parse HEAD)
  set(tenter -DTENTER_URL=file://${root} -DTENTER_COMMIT=${commit})
endif()

run(${CMAKE_COMMAND} -S ${work}/source -B ${work}/build -G ${GENERATOR}
    -DCMAKE_CXX_COMPILER=${COMPILER} -DTorch_DIR=${Torch_DIR} ${tenter})
file(STRINGS ${work}/build/compile_commands.json command REGEX "command.*readme[.]cpp")
file(GLOB extras ${work}/build/_deps/tenter-build/[bet]*/CMakeFiles)
if(NOT command OR command MATCHES " -(W|O|fopenmp|fno-)" OR extras)
  message(FATAL_ERROR "tenter added flags or targets to the user's build:\n${command}\n${extras}")
endif()
run(${CMAKE_COMMAND} --build ${work}/build --parallel 2)

output_of(readme ${work}/build ./readme)
output_of(host ${work}/build ./host)
file(REMOVE_RECURSE ${work})
if(NOT readme STREQUAL "fused\nstepwise: \"cell.h_k\" has hooks\nfused" OR NOT host STREQUAL "6")
  message(FATAL_ERROR "The programs printed:\n${readme}\n${host}")
endif()
