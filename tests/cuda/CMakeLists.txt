add_library(tenter_emulator OBJECT emulator/emulator.cpp emulator/memory.cpp emulator/threads.cpp
                                   fragments_test.cpp)
target_link_libraries(tenter_emulator PRIVATE tenter_options torch GTest::gtest absl::function_ref)
target_include_directories(tenter_emulator PRIVATE emulator)
target_compile_definitions(tenter_emulator PRIVATE
  TENTER_COMPILER="${CMAKE_CXX_COMPILER}" TENTER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

target_link_libraries(tenter_tests PRIVATE tenter_emulator absl::strings ${CMAKE_DL_LIBS})
target_sources(tenter_tests PRIVATE device_test.cpp emulated_test.cpp kernels_test.cpp)
if(TARGET tenter_cuda_driver)
  target_sources(tenter_tests PRIVATE nvrtc_test.cpp)
endif()
