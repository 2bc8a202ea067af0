# LibTorch from the PyTorch wheel in the venv that ./run copies this file into. The wheel's own
# configuration needs nvcc, which tenter does not.
file(GLOB root ${CMAKE_CURRENT_LIST_DIR}/../../../lib/python*/site-packages/torch)
cmake_path(NORMAL_PATH root)
if(NOT TARGET torch)
  add_library(torch INTERFACE IMPORTED)
  target_include_directories(torch INTERFACE ${root}/include ${root}/include/torch/csrc/api/include)
  # libtorch.so has no symbols of its own, and brings in the CUDA half.
  target_link_libraries(torch INTERFACE
    -Wl,--push-state,--no-as-needed ${root}/lib/libtorch.so -Wl,--pop-state
    ${root}/lib/libtorch_cpu.so ${root}/lib/libc10.so)
endif()
set(TORCH_LIBRARIES torch)
set(TORCH_INSTALL_PREFIX ${root})
