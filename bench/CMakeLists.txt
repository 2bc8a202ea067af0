find_package(benchmark REQUIRED)

add_executable(tenter_bench
  calls.cpp files.cpp guards.cpp resnet.cpp
  cells.cpp chart.cpp contest.cpp gpu.cpp jobs.cpp layers.cpp main.cpp peak.cpp report.cpp
  ${PROJECT_SOURCE_DIR}/tests/support/allocations.cpp)
target_link_libraries(tenter_bench PRIVATE
  tenter tenter_options absl::str_format absl::strings benchmark::benchmark hwy::hwy)
target_precompile_headers(tenter_bench PRIVATE <torch/nn/modules.h>)
set_source_files_properties(chart.cpp main.cpp onednn.cpp onnx_runtime.cpp peak.cpp report.cpp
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
if(TARGET DNNL::dnnl)
  target_sources(tenter_bench PRIVATE onednn.cpp)
  target_link_libraries(tenter_bench PRIVATE DNNL::dnnl)
endif()
if(TARGET onnxruntime::onnxruntime)
  target_sources(tenter_bench PRIVATE onnx_runtime.cpp)
  target_link_libraries(tenter_bench PRIVATE onnxruntime::onnxruntime)
endif()
