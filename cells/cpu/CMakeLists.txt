set(assembler jit/no_assembler.cpp)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(assembler jit/x86_assembler.cpp jit/x86_block.cpp jit/x86_cursors.cpp jit/x86_routine.cpp)
  find_path(TENTER_XBYAK_INCLUDE_DIR xbyak/xbyak.h REQUIRED)
endif()
tenter_part(tenter_cpu
  SOURCES compilable.cpp dense_kernels.cpp homes.cpp indexing.cpp kernel_choice.cpp kernels.cpp
          layout.cpp lower.cpp memory.cpp partition.cpp prepared_run.cpp product_kernels.cpp programs.cpp
          round_trip.cpp run.cpp split.cpp stages.cpp strided_kernels.cpp sweeps.cpp threads.cpp tiling.cpp timetable.cpp
          weights.cpp worker.cpp
          jit/block_builder.cpp jit/formulas.cpp jit/lookahead.cpp jit/reductions.cpp
          jit/registers.cpp jit/routine_builder.cpp jit/schedule.cpp jit/vectorize.cpp ${assembler}
  LINK absl::flat_hash_map absl::function_ref absl::inlined_vector absl::strings hwy::hwy)
tenter_compile_by_folder(tenter_cpu)
# Highway includes these files into themselves.
set_source_files_properties(dense_kernels.cpp kernels.cpp product_kernels.cpp strided_kernels.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(tenter_cpu SYSTEM PRIVATE ${TENTER_XBYAK_INCLUDE_DIR})
target_compile_options(tenter_cpu PRIVATE -fno-math-errno)

tenter_part(tenter_cpu_pool SOURCES pool.cpp LINK absl::function_ref torch)
# By the flag alone: given the library's path, CMake warns that a wheel's LibTorch brings its own.
target_compile_options(tenter_cpu_pool PRIVATE SHELL:${OpenMP_CXX_FLAGS})
target_link_options(tenter PRIVATE SHELL:${OpenMP_CXX_FLAGS})
