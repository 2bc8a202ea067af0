tenter_part(tenter_cpu
  SOURCES dense_kernels.cpp homes.cpp indexing.cpp kernel_choice.cpp kernels.cpp layout.cpp
          lower.cpp memory.cpp prepared_run.cpp product_kernels.cpp run.cpp timetable.cpp
          split.cpp stages.cpp strided_kernels.cpp threads.cpp tiling.cpp worker.cpp
  LINK absl::flat_hash_map absl::function_ref absl::inlined_vector absl::strings hwy::hwy)
destination_compile_options(tenter_cpu PRIVATE -fno-math-errno)

tenter_part(tenter_cpu_pool SOURCES pool.cpp LINK absl::function_ref torch)
# By the flag alone: given the library's path, CMake warns that a wheel's LibTorch brings its own.
destination_compile_options(tenter_cpu_pool PRIVATE SHELL:${OpenMP_CXX_FLAGS})
destination_link_options(tenter PRIVATE SHELL:${OpenMP_CXX_FLAGS})
