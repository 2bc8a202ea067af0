target_sources(tenter_tests PRIVATE backward_test.cpp call_test.cpp cuda_graphs_test.cpp guard_test.cpp)
if(TARGET torch_cuda)
  target_compile_definitions(tenter_tests PRIVATE TENTER_LIBTORCH_HAS_CUDA)
endif()
