tenter_folder(cells BELOW module dispatch hooks)

# Planning and kernels do not see LibTorch's headers, which keeps them quick to compile.
tenter_part(tenter_graph
  SOURCES graph/activity.cpp graph/builder.cpp graph/derive.cpp graph/min_cut.cpp graph/passes.cpp
          graph/saving.cpp graph/schedule.cpp graph/tiny_numbers.cpp
  LINK absl::flat_hash_map absl::function_ref absl::inlined_vector)

tenter_part(tenter_cpu
  SOURCES cpu/kernels.cpp cpu/layout.cpp cpu/lower.cpp cpu/memory.cpp
          cpu/resident_run.cpp cpu/run.cpp cpu/threads.cpp cpu/tiling.cpp cpu/worker.cpp
  LINK absl::flat_hash_map absl::function_ref absl::inlined_vector hwy::hwy)
target_compile_options(tenter_cpu PRIVATE -fno-math-errno)

tenter_part(tenter_cpu_pool SOURCES cpu/pool.cpp LINK absl::function_ref torch)
# By the flag alone: given the library's path, CMake warns that a wheel's LibTorch brings its own.
target_compile_options(tenter_cpu_pool PRIVATE SHELL:${OpenMP_CXX_FLAGS})
target_link_options(tenter PRIVATE SHELL:${OpenMP_CXX_FLAGS})

tenter_part(tenter_cells
  SOURCES absent_gradients.cpp cell.cpp checks.cpp elementwise.cpp padding.cpp recurrent.cpp
          running_rows.cpp stepping.cpp
          fused/compiled_step.cpp fused/fallback.cpp fused/kept_arguments.cpp fused/launch.cpp
          fused/plan.cpp fused/replay.cpp fused/sequence.cpp fused/step_cache.cpp fused/trust.cpp
          layers/built_in.cpp layers/drop_in.cpp layers/layers.cpp layers/packed.cpp
          layers/stacked.cpp record/comparison.cpp
          record/elementwise_rules.cpp record/gate_rules.cpp record/interception.cpp
          record/module_bytes.cpp record/operator_call.cpp record/random_rules.cpp
          record/real_tensors.cpp record/recording.cpp record/row_rules.cpp record/shape_rules.cpp
          record/symbolic_tensor.cpp record/tracer.cpp stream/engine.cpp stream/layer.cpp
  LINK tenter_cells_headers absl::flat_hash_map absl::flat_hash_set absl::hash)
target_precompile_headers(tenter_cells PRIVATE
  <torch/nn/module.h> <torch/csrc/autograd/custom_function.h> <absl/container/flat_hash_map.h>)

add_subdirectory(cuda)
tenter_compile_by_folder(tenter_cells)
