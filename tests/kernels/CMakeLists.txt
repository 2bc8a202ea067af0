# The CPU back end without LibTorch, so that it also builds for other processors: see ./run arm.
add_executable(tenter_kernel_tests
  call.cpp comparison.cpp features.cpp guarded_memory.cpp plain_evaluation.cpp random_step.cpp
  thread_pool.cpp
  executable_memory_test.cpp prepared_run_test.cpp random_steps_test.cpp rare_steps_test.cpp variants_test.cpp)
target_link_libraries(tenter_kernel_tests PRIVATE tenter_graph tenter_cpu tenter_options
  GTest::gtest_main absl::flat_hash_map absl::function_ref absl::inlined_vector hwy::hwy)
target_compile_options(tenter_kernel_tests PRIVATE -O1)
tenter_compile_by_folder(tenter_kernel_tests)
gtest_discover_tests(tenter_kernel_tests DISCOVERY_MODE PRE_TEST TEST_PREFIX Kernels.)
