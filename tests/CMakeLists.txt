find_package(GTest REQUIRED)
include(GoogleTest)

# One binary with one precompiled header, because LibTorch's headers dominate the build time.
add_executable(tenter_tests support/allocations.cpp support/plain_loop.cpp support/random_cell.cpp
  examples/text_test.cpp ${PROJECT_SOURCE_DIR}/examples/char_model/text.cpp)
target_link_libraries(tenter_tests PRIVATE
  tenter tenter_options GTest::gmock GTest::gtest_main absl::flat_hash_map hwy::hwy)
target_compile_options(tenter_tests PRIVATE -O0)
target_precompile_headers(tenter_tests PRIVATE <gmock/gmock.h> <torch/torch.h>)
set(discovery DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES)
gtest_discover_tests(tenter_tests ${discovery} TEST_FILTER "-Cuda*")
gtest_discover_tests(tenter_tests ${discovery} TEST_FILTER "Cuda*" PROPERTIES LABELS cuda)

add_test(NAME Package.BuildsAConsumer COMMAND ${CMAKE_COMMAND}
  -DBUILD=${PROJECT_BINARY_DIR} -DGENERATOR=${CMAKE_GENERATOR} -DCOMPILER=${CMAKE_CXX_COMPILER}
  -DTorch_DIR=${Torch_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/package/check.cmake)

find_package(ZLIB)
if(ZLIB_FOUND)
  target_sources(tenter_tests PRIVATE examples/idx_test.cpp ${PROJECT_SOURCE_DIR}/examples/pixels/idx.cpp)
  target_link_libraries(tenter_tests PRIVATE ZLIB::ZLIB)
endif()

add_custom_target(tenter_all_tests DEPENDS tenter_tests)

add_subdirectory(hooks)
add_subdirectory(dispatch)
add_subdirectory(module)
add_subdirectory(lifetime)
add_subdirectory(cells)
add_subdirectory(cuda)
add_subdirectory(examples)
