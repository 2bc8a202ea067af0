find_package(benchmark REQUIRED)

add_executable(tenter_bench
  calls.cpp files.cpp guards.cpp resnet.cpp
  cells.cpp contest.cpp gpu.cpp jobs.cpp layers.cpp main.cpp measure.cpp outcome.cpp peak.cpp
  peers.cpp report.cpp scans.cpp cell_hooks.cpp streams.cpp scan_runs.cpp
  ${PROJECT_SOURCE_DIR}/tests/support/allocations.cpp)
target_link_libraries(tenter_bench PRIVATE
  tenter tenter_options absl::str_format absl::strings benchmark::benchmark hwy::hwy ${CMAKE_DL_LIBS})
target_precompile_headers(tenter_bench PRIVATE <torch/nn/modules.h>)
set_source_files_properties(main.cpp measure.cpp outcome.cpp peak.cpp peers.cpp report.cpp
                            ${PROJECT_SOURCE_DIR}/tests/support/allocations.cpp
                            PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(tenter_bench PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 5)
if(TARGET torch_cuda)
  target_compile_definitions(tenter_bench PRIVATE TENTER_LIBTORCH_HAS_CUDA)
endif()

option(TENTER_BENCH_PEERS "Time oneDNN and ONNX Runtime too, where they are found" ON)
if(TENTER_BENCH_PEERS)
  find_package(dnnl QUIET)
  find_package(onnxruntime 1.22 QUIET)
endif()

# See peers.cpp for why these are plug-ins.
function(add_peer name library)
  if(NOT TARGET ${library})
    return()
  endif()
  add_library(tenter_${name}_peer MODULE EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(tenter_${name}_peer PRIVATE tenter_options ${library})
  add_dependencies(tenter_bench tenter_${name}_peer)
  set(plugins "${plugins}\"$<TARGET_FILE:tenter_${name}_peer>\"," PARENT_SCOPE)
endfunction()
set(plugins "")
add_peer(onednn DNNL::dnnl)
add_peer(onnx_runtime onnxruntime::onnxruntime)
set_source_files_properties(peers.cpp PROPERTIES COMPILE_DEFINITIONS "TENTER_PEER_PLUGINS=${plugins}")
