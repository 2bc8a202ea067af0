find_package(GTest REQUIRED)
include(GoogleTest)

add_library(tenter_test_settings INTERFACE)
target_link_libraries(tenter_test_settings INTERFACE
  tenter tenter_options GTest::gmock GTest::gtest_main absl::flat_hash_map absl::strings hwy::hwy)
target_compile_options(tenter_test_settings INTERFACE -O0)
if(TARGET torch_cuda)
  target_compile_definitions(tenter_test_settings INTERFACE TENTER_LIBTORCH_HAS_CUDA)
endif()

# What the tests of the CUDA driver share with the rest, and the one precompiled header.
add_library(tenter_device_tests OBJECT
  support/masked_loop.cpp support/plain_loop.cpp support/random_cell.cpp
  support/scan_loop.cpp support/step_listing.cpp
  support/random_operations.cpp support/random_scan.cpp support/random_step.cpp
  support/discrete_recurrences.cpp support/linear_recurrences.cpp support/nonlinear_recurrences.cpp
  support/recurrences.cpp)
target_link_libraries(tenter_device_tests PRIVATE tenter_test_settings)
target_precompile_headers(tenter_device_tests PRIVATE <gmock/gmock.h> <torch/torch.h> <tenter/tenter.h>)

# One binary, because LibTorch's headers dominate the build time.
add_executable(tenter_tests support/allocations.cpp
  examples/picture_test.cpp ${PROJECT_SOURCE_DIR}/examples/char_model/picture.cpp
  examples/text_test.cpp ${PROJECT_SOURCE_DIR}/examples/char_model/text.cpp)
target_link_libraries(tenter_tests PRIVATE tenter_device_tests tenter_test_settings)
target_precompile_headers(tenter_tests REUSE_FROM tenter_device_tests)
set(discovery DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES)
gtest_discover_tests(tenter_tests ${discovery} TEST_FILTER "-Cuda*")
gtest_discover_tests(tenter_tests ${discovery} TEST_FILTER "Cuda*" PROPERTIES LABELS cuda)

set(check_package -DBUILD=${PROJECT_BINARY_DIR} -DGENERATOR=${CMAKE_GENERATOR}
  -DCOMPILER=${CMAKE_CXX_COMPILER} -DCPACK=${CMAKE_CPACK_COMMAND} -DTorch_DIR=${Torch_DIR}
  -DREADELF=${CMAKE_READELF} -P ${CMAKE_CURRENT_SOURCE_DIR}/package/check.cmake)
add_test(NAME Package.Install COMMAND ${CMAKE_COMMAND} -DWAY=Install ${check_package})
foreach(way CPack FetchContent)
  add_test(NAME Package.${way} CONFIGURATIONS thorough COMMAND ${CMAKE_COMMAND} -DWAY=${way} ${check_package})
endforeach()

file(GLOB_RECURSE headers CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/hooks/include/*.h ${PROJECT_SOURCE_DIR}/dispatch/include/*.h
  ${PROJECT_SOURCE_DIR}/module/include/*.h ${PROJECT_SOURCE_DIR}/cells/include/*.h)
if(NOT TARGET torch_cuda)
  list(FILTER headers EXCLUDE REGEX "/cuda_graphs\\.h$")
endif()
add_test(NAME Package.EachHeaderCompilesAlone CONFIGURATIONS thorough COMMAND_EXPAND_LISTS
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -w -xc++ ${headers}
          "-I$<JOIN:$<TARGET_PROPERTY:tenter_manual_tests,INCLUDE_DIRECTORIES>,;-I>")

include(CodeBlocks.cmake)

# Other projects or configurations build these. This gives clang-tidy their flags.
add_library(tenter_linted_only OBJECT EXCLUDE_FROM_ALL
  fuzz/read_files.cpp lifetime/plain_pool.cpp package/host.cpp package/plugin.cpp
  ../cells/cpu/jit/no_assembler.cpp ../cells/cuda/no_toolkit.cpp)
target_link_libraries(tenter_linted_only PRIVATE tenter tenter_options absl::function_ref)

find_package(ZLIB)
if(ZLIB_FOUND)
  target_sources(tenter_tests PRIVATE examples/idx_test.cpp ${PROJECT_SOURCE_DIR}/examples/pixels/idx.cpp)
  target_link_libraries(tenter_tests PRIVATE ZLIB::ZLIB)
endif()

add_custom_target(tenter_all_tests DEPENDS tenter_tests tenter_kernel_tests tenter_manual_tests)

add_subdirectory(hooks)
add_subdirectory(dispatch)
add_subdirectory(module)
add_subdirectory(lifetime)
add_subdirectory(cells)
add_subdirectory(scan)
add_subdirectory(kernels)
add_subdirectory(cuda)
add_subdirectory(examples)
add_subdirectory(manual)
tenter_compile_by_folder(tenter_device_tests)
tenter_compile_by_folder(tenter_tests)
