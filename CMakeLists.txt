cmake_minimum_required(VERSION 3.25)
project(tenter VERSION 0.3.0 LANGUAGES CXX
        DESCRIPTION "Module hooks and fused recurrent cells for LibTorch")

option(TENTER_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TENTER_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(TENTER_BUILD_BENCHMARKS "Build the benchmark" OFF)
option(TENTER_BUILD_PYTHON "Build the Python package" OFF)
option(TENTER_CUDA "Fuse on CUDA, if the toolkit is found" ON)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

if(SKBUILD)
  include(python/Dependencies.cmake)
else()
  find_package(Torch 2.10 REQUIRED)
  find_package(absl REQUIRED)
  find_package(hwy 1.0 REQUIRED)
endif()
find_package(OpenMP REQUIRED COMPONENTS CXX)

# Where LibTorch finds no MKL, it adds that one's folders under an empty root, such as /lib/intel64.
# They would end up in the library's run path.
if(TARGET caffe2::mkl)
  get_property(mkl_folders TARGET caffe2::mkl PROPERTY INTERFACE_LINK_DIRECTORIES)
  list(FILTER mkl_folders EXCLUDE REGEX "^/lib(/|$)")
  set_property(TARGET caffe2::mkl PROPERTY INTERFACE_LINK_DIRECTORIES ${mkl_folders})
endif()

include(cmake/Parts.cmake)

# Shared, so that an application and its plug-ins see the same global hooks.
add_library(tenter SHARED)
add_library(tenter::tenter ALIAS tenter)
target_compile_features(tenter PUBLIC cxx_std_20)
target_link_libraries(tenter PUBLIC torch)
set_target_properties(tenter PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  INSTALL_RPATH_USE_LINK_PATH ON)

# pip builds only the compiler and the binding.
if(SKBUILD)
  add_subdirectory(cells)
  add_subdirectory(python)
  return()
endif()

add_subdirectory(hooks)
add_subdirectory(dispatch)
add_subdirectory(module)
add_subdirectory(cells)

include(cmake/Install.cmake)

if(TENTER_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(TENTER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(TENTER_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
if(TENTER_BUILD_PYTHON)
  add_subdirectory(python)
endif()
