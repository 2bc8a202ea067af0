tenter_part(tenter_cuda
  SOURCES executable.cpp launcher.cpp loop_layout.cpp lower.cpp row_program.cpp row_source.cpp
          source.cpp
  LINK tenter_cells_headers absl::flat_hash_map absl::str_format absl::strings)
target_sources(tenter_cells PRIVATE loop.cpp run.cpp target.cpp)

# Not FindCUDAToolkit, which wants nvcc.
if(TENTER_CUDA)
  set(toolkit HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME PATHS /usr/local/cuda)
  set(target targets/${CMAKE_SYSTEM_PROCESSOR}-linux)
  find_path(TENTER_NVRTC_INCLUDE_DIR nvrtc.h ${toolkit} PATH_SUFFIXES include ${target}/include ../${target}/include)
  find_library(TENTER_NVRTC_LIBRARY NAMES nvrtc libnvrtc.so.13 libnvrtc.so.12 ${toolkit} PATH_SUFFIXES lib lib64)
endif()
if(NOT TENTER_CUDA OR NOT TENTER_NVRTC_INCLUDE_DIR OR NOT TENTER_NVRTC_LIBRARY)
  message(STATUS "tenter: without NVRTC, so cells on CUDA tensors will run stepwise")
  target_sources(tenter_cells PRIVATE no_toolkit.cpp)
  return()
endif()

# The headers that generated source includes travel inside the library.
foreach(header arguments math numbers primitives product rows teams)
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

tenter_part(tenter_cuda_driver
  SOURCES driver/api.cpp driver/compiler.cpp driver/disk_cache.cpp driver/gpu.cpp driver/replay.cpp
  LINK tenter_cells_headers absl::cleanup absl::flat_hash_map absl::strings ${TENTER_NVRTC_LIBRARY}
       ${CMAKE_DL_LIBS})
target_include_directories(tenter_cuda_driver SYSTEM PRIVATE
  ${TENTER_NVRTC_INCLUDE_DIR} ${CMAKE_CURRENT_BINARY_DIR})
