# The tests of the kernels alone, which ./run arm builds where there is no LibTorch.
cmake_minimum_required(VERSION 3.25)
project(tenter_arm LANGUAGES CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)

find_package(absl REQUIRED)
find_package(hwy 1.0 REQUIRED)
find_package(GTest CONFIG REQUIRED)
include(GoogleTest)
include(../Parts.cmake)

# cells/ names these two, but nothing that is built here uses them.
add_library(torch INTERFACE)
add_library(tenter SHARED EXCLUDE_FROM_ALL)

add_subdirectory(${PROJECT_SOURCE_DIR}/cells cells EXCLUDE_FROM_ALL)
add_subdirectory(${PROJECT_SOURCE_DIR}/tests/kernels kernels)
