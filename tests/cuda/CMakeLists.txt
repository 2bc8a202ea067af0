# LibTorch without its CUDA half, which the stand-in replaces.
find_library(TENTER_TORCH_CPU torch_cpu HINTS ${TORCH_INSTALL_PREFIX}/lib NO_DEFAULT_PATH REQUIRED)
find_library(TENTER_C10 c10 HINTS ${TORCH_INSTALL_PREFIX}/lib NO_DEFAULT_PATH REQUIRED)
add_library(tenter_libtorch_cpu INTERFACE)
target_link_libraries(tenter_libtorch_cpu INTERFACE ${TENTER_TORCH_CPU} ${TENTER_C10})
target_include_directories(tenter_libtorch_cpu SYSTEM INTERFACE
  $<TARGET_PROPERTY:torch,INTERFACE_INCLUDE_DIRECTORIES>)

add_library(tenter_emulator SHARED
  emulator/emulator.cpp emulator/host_kernels.cpp emulator/memory.cpp emulator/threads.cpp)
target_link_libraries(tenter_emulator
  PRIVATE tenter_options tenter_libtorch_cpu ${CMAKE_DL_LIBS} PUBLIC absl::function_ref)
# The fortified longjmp() refuses to change stacks.
target_compile_options(tenter_emulator PRIVATE -U_FORTIFY_SOURCE)
target_compile_definitions(tenter_emulator PRIVATE
  TENTER_COMPILER="${CMAKE_CXX_COMPILER}" TENTER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_library(tenter_twin_tests OBJECT fragments_test.cpp)
target_link_libraries(tenter_twin_tests PRIVATE tenter_options tenter_emulator GTest::gtest)
target_include_directories(tenter_twin_tests PRIVATE emulator)

target_sources(tenter_device_tests PRIVATE device_test.cpp kernels_test.cpp registers_test.cpp
                                           scan_test.cpp shaped_steps.cpp)
target_link_libraries(tenter_tests PRIVATE tenter_emulator tenter_twin_tests)
target_sources(tenter_tests PRIVATE emulated_test.cpp first_use_test.cpp lowering_test.cpp
                                    random_register_steps.cpp random_registers_test.cpp
                                    users_graph_test.cpp)
if(NOT TARGET tenter_cuda_driver)
  return()
endif()
target_sources(tenter_tests PRIVATE machine_code_test.cpp nvrtc_test.cpp)
find_program(TENTER_NVDISASM nvdisasm
  HINTS ${CUDAToolkit_ROOT} ${TENTER_NVRTC_INCLUDE_DIR}/.. ${TORCH_INSTALL_PREFIX}/../nvidia/cu13
  ENV CUDA_HOME PATHS /usr/local/cuda
  PATH_SUFFIXES bin)
add_library(tenter_machine_code OBJECT machine_code.cpp)
target_link_libraries(tenter_machine_code PRIVATE tenter_options tenter_libtorch_cpu absl::strings)
target_compile_definitions(tenter_machine_code PRIVATE TENTER_NVDISASM="${TENTER_NVDISASM}")
target_compile_options(tenter_machine_code PRIVATE -O0)
target_link_libraries(tenter_tests PRIVATE tenter_machine_code)
if(NOT TENTER_NVRTC_LIBRARY)
  return()
endif()

# A program of its own, because the stand-ins take the place of CUDA for the whole process.
add_subdirectory(stand_in)
add_executable(tenter_driver_tests driver/failures_test.cpp driver/launches_test.cpp
  driver/libtorch_test.cpp driver/verdicts_test.cpp)
target_link_libraries(tenter_driver_tests PRIVATE
  tenter_stand_in tenter_emulator tenter_device_tests tenter_test_settings)
target_precompile_headers(tenter_driver_tests REUSE_FROM tenter_device_tests)
tenter_compile_by_folder(tenter_driver_tests)
add_dependencies(tenter_all_tests tenter_driver_tests)
gtest_discover_tests(tenter_driver_tests ${discovery} TEST_FILTER "CudaDriver.*" PROPERTIES LABELS cuda)

# The device tests themselves, on the card with the least shared memory.
set(cache ${CMAKE_CURRENT_BINARY_DIR}/cache)
add_test(NAME CudaDriver.PassesTheDeviceTestsOnAT4
         COMMAND tenter_driver_tests --gtest_brief=1
                 --gtest_filter=*/Gpu_resident:-*RandomCells*:*/ScanKernels.*:*/Channels.*)
set_tests_properties(CudaDriver.PassesTheDeviceTestsOnAT4 PROPERTIES
  LABELS cuda ENVIRONMENT "TENTER_STAND_IN_CARD=T4;XDG_CACHE_HOME=${cache}")
