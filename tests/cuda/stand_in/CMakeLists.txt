# Each has the name of the real library, so that the loader takes it for that one.
function(add_stand_in name)
  add_library(tenter_stand_in_${name} SHARED ${ARGN})
  set_target_properties(tenter_stand_in_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(tenter_stand_in_${name} PRIVATE tenter_options tenter_cuda_headers tenter_emulator)
endfunction()

add_stand_in(cuda driver.cpp state.cpp)
set_target_properties(tenter_stand_in_cuda PROPERTIES SOVERSION 1)

add_stand_in(nvrtc nvrtc.cpp)
set_target_properties(tenter_stand_in_nvrtc PROPERTIES SOVERSION 13)
target_link_libraries(tenter_stand_in_nvrtc PRIVATE tenter_stand_in_cuda ${CMAKE_DL_LIBS})

add_stand_in(torch_cuda cublas.cpp torch_device.cpp torch_operators.cpp)
target_link_libraries(tenter_stand_in_torch_cuda PRIVATE tenter_stand_in_cuda tenter_libtorch_cpu)
set_source_files_properties(torch_device.cpp torch_operators.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_library(tenter_stand_in INTERFACE)
target_link_libraries(tenter_stand_in INTERFACE tenter_cuda_headers
  tenter_stand_in_torch_cuda tenter_stand_in_nvrtc tenter_stand_in_cuda)
# Nothing calls two of them by name. As an item among the libraries, CMake could move this flag.
target_link_options(tenter_stand_in INTERFACE -Wl,--no-as-needed -Wl,-rpath,${CMAKE_CURRENT_BINARY_DIR})
