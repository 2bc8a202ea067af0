tenter_part(tenter_cuda
  SOURCES channel_kernel.cpp column.cpp cuts.cpp executable.cpp grid_layout.cpp launcher.cpp
          loop_builder.cpp loop_kernel.cpp loop_layout.cpp lower.cpp register_goal.cpp
          register_loop.cpp row_program.cpp row_source.cpp source.cpp staged_kernel.cpp storage.cpp
          thread_builder.cpp thread_source.cpp tiling.cpp unit_kernel.cpp unit_layout.cpp
  LINK tenter_cells_headers absl::flat_hash_map absl::hash absl::str_format absl::strings)
target_sources(tenter_cells PRIVATE bounds.cpp first_use_check.cpp loop.cpp made_up_call.cpp
                                    multiply.cpp reference.cpp run.cpp runner.cpp schedule_choice.cpp
                                    target.cpp timing.cpp)

# Only headers are needed: the libraries are opened at run time. Not FindCUDAToolkit, which wants
# nvcc. A PyTorch wheel brings them in packages beside it.
if(TENTER_CUDA)
  set(wheels ${TORCH_INSTALL_PREFIX}/../nvidia)
  set(target targets/${CMAKE_SYSTEM_PROCESSOR}-linux)
  set(toolkit HINTS ${CUDAToolkit_ROOT} ${wheels}/cu13 ${wheels}/cuda_nvrtc ${wheels}/cuda_runtime
              ENV CUDA_HOME PATHS /usr/local/cuda)
  set(includes PATH_SUFFIXES include ${target}/include ../${target}/include)
  find_path(TENTER_NVRTC_INCLUDE_DIR nvrtc.h ${toolkit} ${includes})
  find_path(TENTER_CUDA_INCLUDE_DIR cuda.h ${toolkit} ${includes})
  find_library(TENTER_NVRTC_LIBRARY NAMES libnvrtc.so.13 libnvrtc.so.12 NAMES_PER_DIR ${toolkit}
               PATH_SUFFIXES lib lib64)
endif()
if(NOT TENTER_CUDA OR NOT TENTER_NVRTC_INCLUDE_DIR OR NOT TENTER_CUDA_INCLUDE_DIR)
  message(STATUS "tenter: without CUDA's headers, so cells on CUDA tensors will run stepwise")
  target_sources(tenter_cells PRIVATE no_toolkit.cpp)
  return()
endif()

# The headers that generated source includes travel inside the library.
foreach(header arguments grid_product grid_team grid_tiles math numbers owners primitives product
               rows teams unit_product unit_teams unit_weights)
  set(path ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${header}.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  string(APPEND texts "R\"header(${text})header\",\n")
  if(header STREQUAL "primitives")
    string(APPEND names "\"primitives.h\",\n")
  else()
    string(APPEND names "\"cells/cuda/kernels/${header}.h\",\n")
  endif()
endforeach()
file(CONFIGURE OUTPUT kernel_headers.inc @ONLY CONTENT
  "constexpr std::array kHeaderNames{\n@names@};\nconstexpr std::array kHeaderTexts{\n@texts@};\n")

add_library(tenter_cuda_headers INTERFACE)
target_include_directories(tenter_cuda_headers SYSTEM INTERFACE
  ${TENTER_NVRTC_INCLUDE_DIR} ${TENTER_CUDA_INCLUDE_DIR})
target_compile_definitions(tenter_cuda_headers INTERFACE
  TENTER_NVRTC_OF_THE_BUILD="${TENTER_NVRTC_LIBRARY}")

tenter_part(tenter_cuda_driver
  SOURCES driver/api.cpp driver/card.cpp driver/compiler.cpp driver/disk_cache.cpp driver/gpu.cpp
          driver/gpu_kernels.cpp driver/libtorch_cuda.cpp driver/nvrtc.cpp
  LINK tenter_cells_headers tenter_cuda_headers absl::cleanup absl::flat_hash_map absl::strings
       ${CMAKE_DL_LIBS})
target_include_directories(tenter_cuda_driver SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(tenter_cuda_driver PRIVATE TENTER_VERSION="${PROJECT_VERSION}")
tenter_compile_by_folder(tenter_cuda_driver)
