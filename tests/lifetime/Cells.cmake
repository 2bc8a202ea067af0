# For ./run sanitize: cells/ on top of the libraries of CMakeLists.txt, with the CPU's kernels for
# this processor alone. It has no CUDA.
set(cells_sources ${CMAKE_CURRENT_SOURCE_DIR}/plain_pool.cpp ${PROJECT_SOURCE_DIR}/cells/cuda/no_toolkit.cpp)
foreach(part tenter_graph tenter_cpu tenter_cuda tenter_cells tenter_layers)
  get_target_property(folder ${part} SOURCE_DIR)
  get_target_property(sources ${part} SOURCES)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    list(APPEND cells_sources ${source})
    if(part STREQUAL tenter_cuda)  # As in the library, each of these is a unit of its own.
      set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    endif()
  endforeach()
endforeach()
list(REMOVE_DUPLICATES cells_sources)

# Highway includes these files into themselves, and their kernels need inlining.
set(kernels ${cells_sources})
list(FILTER kernels INCLUDE REGEX "/cpu/.*kernels\\.cpp$")
set_source_files_properties(${kernels} PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS "-O1;-march=native;-DHWY_COMPILE_ONLY_STATIC")

# Names in anonymous namespaces differ only within a folder.
foreach(source ${cells_sources})
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()

set(address_tests cells/changes cells/denormals cells/random_cells cells/sequences cells/trust
                  scan/functions scan/random_scans)
set(thread_tests cells/random_cells cells/sequences cells/short_calls)
set(address_support scan_loop step_listing random_operations random_scan random_step)
foreach(sanitizer address thread)
  set(program tenter_${sanitizer}_cells)
  list(TRANSFORM ${sanitizer}_tests REPLACE ".+" "../\\0_test.cpp" OUTPUT_VARIABLE tests)
  foreach(name masked_loop plain_loop random_cell ${${sanitizer}_support})
    list(APPEND tests ../support/${name}.cpp)
  endforeach()
  add_executable(${program} EXCLUDE_FROM_ALL ${cells_sources} ${tests})
  target_link_libraries(${program} PRIVATE tenter_${sanitizer}_library tenter_cells_headers
    absl::hash absl::str_format absl::strings hwy::hwy)
  target_include_directories(${program} SYSTEM PRIVATE ${TENTER_XBYAK_INCLUDE_DIR})
  set_source_files_properties(${tests} PROPERTIES UNITY_GROUP tests)
  set_target_properties(${program} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_MODE GROUP EXPORT_COMPILE_COMMANDS OFF)
endforeach()

# With the checks for null, GCC cannot compile abseil's containers. LibTorch has no data for vptr.
set(undefined -fsanitize=undefined -fno-sanitize-recover=all
              -fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute,vptr)
target_compile_options(tenter_address_cells PRIVATE ${undefined})
target_link_options(tenter_address_cells PRIVATE ${undefined})
