# A project of its own, because libFuzzer needs Clang. ./run fuzz builds and runs it.
cmake_minimum_required(VERSION 3.25)
project(tenter_fuzz LANGUAGES CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(absl REQUIRED)
include(../../module/io/formats/Sources.cmake)

add_executable(read_files read_files.cpp)
target_compile_features(read_files PRIVATE cxx_std_20)
target_include_directories(read_files PRIVATE ../.. ../../hooks/include)
target_link_libraries(read_files PRIVATE tenter_format_sources)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(read_files PRIVATE ${sanitizers} -O1 -g1)
target_link_options(read_files PRIVATE ${sanitizers})
set_target_properties(read_files PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
