# For ./run sanitize: cells/ on top of the libraries of CMakeLists.txt, with the CPU's kernels for
# this processor alone. It has no CUDA.
set(cells_sources plain_pool.cpp ${PROJECT_SOURCE_DIR}/cells/cuda/no_toolkit.cpp)
foreach(part tenter_graph tenter_cpu tenter_cuda tenter_cells)
  get_target_property(folder ${part} SOURCE_DIR)
  get_target_property(sources ${part} SOURCES)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    list(APPEND cells_sources ${source})
  endforeach()
endforeach()
list(REMOVE_DUPLICATES cells_sources)

# Highway includes this file into itself, and its kernels need inlining.
set_source_files_properties(${PROJECT_SOURCE_DIR}/cells/cpu/kernels.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS "-O1;-march=native;-DHWY_COMPILE_ONLY_STATIC")

set(address_tests changes denormals random_cells sequences trust)
set(thread_tests random_cells sequences)
foreach(sanitizer address thread)
  set(program tenter_${sanitizer}_cells)
  list(TRANSFORM ${sanitizer}_tests REPLACE ".+" "../cells/\\0_test.cpp" OUTPUT_VARIABLE tests)
  list(APPEND tests ../support/masked_loop.cpp ../support/plain_loop.cpp ../support/random_cell.cpp)
  add_executable(${program} EXCLUDE_FROM_ALL ${cells_sources} ${tests})
  target_link_libraries(${program} PRIVATE tenter_${sanitizer}_library tenter_cells_headers
    absl::hash absl::str_format absl::strings hwy::hwy)
  set_source_files_properties(${cells_sources} PROPERTIES UNITY_GROUP cells)
  set_source_files_properties(${tests} PROPERTIES UNITY_GROUP tests)
  set_target_properties(${program} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_MODE GROUP EXPORT_COMPILE_COMMANDS OFF)
endforeach()

# With the checks for null, GCC cannot compile abseil's containers. LibTorch has no data for vptr.
set(undefined -fsanitize=undefined -fno-sanitize-recover=all
              -fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute,vptr)
target_compile_options(tenter_address_cells PRIVATE ${undefined})
target_link_options(tenter_address_cells PRIVATE ${undefined})
