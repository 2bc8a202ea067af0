find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_library(TENTER_TORCH_PYTHON_LIBRARY torch_python REQUIRED HINTS ${TORCH_INSTALL_PREFIX}/lib)

# It holds the compiler's objects itself, since libtenter.so exports none of the runtime. pybind11
# is the copy among LibTorch's headers, which its tensor conversions were built with.
Python_add_library(tenter_python MODULE WITH_SOABI
  binding/module.cpp binding/pure_step.cpp binding/recurrence.cpp binding/traced_hooks.cpp)
target_link_libraries(tenter_python PRIVATE
  tenter_graph tenter_cpu tenter_cpu_pool tenter_cells tenter_cuda $<TARGET_NAME_IF_EXISTS:tenter_cuda_driver>
  tenter_cells_headers tenter_options absl::flat_hash_map absl::function_ref
  ${TENTER_TORCH_PYTHON_LIBRARY})
target_link_options(tenter_python PRIVATE SHELL:${OpenMP_CXX_FLAGS})

set(package ${CMAKE_CURRENT_BINARY_DIR}/tenter)
set_target_properties(tenter_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON UNITY_BUILD ON)

string(REGEX MATCH "^[0-9]+\\.[0-9]+" torch_series "${Torch_VERSION}")
file(CONFIGURE OUTPUT ${package}/_build.py @ONLY
     CONTENT "VERSION = \"@PROJECT_VERSION@\"\nTORCH = \"@torch_series@\"\n")

if(SKBUILD)
  install(TARGETS tenter_python DESTINATION tenter COMPONENT python)
  install(FILES ${package}/_build.py DESTINATION tenter COMPONENT python)
  return()
endif()

# With links to the sources, this build folder can go on PYTHONPATH.
file(GLOB sources CONFIGURE_DEPENDS tenter/*.py)
foreach(source ${sources})
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

if(TENTER_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(TENTER_BUILD_BENCHMARKS)
  add_executable(tenter_cpp_call EXCLUDE_FROM_ALL bench/cpp_call.cpp)
  target_link_libraries(tenter_cpp_call PRIVATE tenter tenter_options)
endif()
