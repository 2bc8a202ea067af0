tenter_part(tenter_cpu
  SOURCES dense_kernels.cpp homes.cpp indexing.cpp kernel_choice.cpp kernels.cpp layout.cpp
          lower.cpp memory.cpp prepared_run.cpp product_kernels.cpp run.cpp split.cpp
          stages.cpp strided_kernels.cpp threads.cpp tiling.cpp timetable.cpp worker.cpp
  LINK absl::flat_hash_map absl::function_ref absl::inlined_vector absl::strings hwy::hwy)
target_compile_options(tenter_cpu PRIVATE -fno-math-errno)

tenter_part(tenter_cpu_pool SOURCES pool.cpp LINK absl::function_ref torch)
# By the flag alone: given the library's path, CMake warns that a wheel's LibTorch brings its own.
target_compile_options(tenter_cpu_pool PRIVATE SHELL:${OpenMP_CXX_FLAGS})
target_link_options(tenter PRIVATE SHELL:${OpenMP_CXX_FLAGS})
