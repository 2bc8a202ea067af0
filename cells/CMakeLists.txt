if(SKBUILD)
  tenter_folder(cells)
else()
  tenter_folder(cells BELOW module dispatch hooks)
endif()

# The compiler's middle and the kernels do not see LibTorch's headers, which keeps them quick to
# compile.
tenter_part(tenter_graph
  SOURCES ir/arrange.cpp ir/builder.cpp ir/index_map.cpp ir/print.cpp ir/verify.cpp
          passes/activity.cpp passes/derive.cpp passes/linearity.cpp passes/min_cut.cpp passes/phases.cpp
          passes/saving.cpp passes/simplify.cpp passes/tiny_numbers.cpp loops/form.cpp loops/print.cpp
          passes/delay_lines.cpp
  LINK absl::flat_hash_map absl::function_ref absl::inlined_vector absl::strings)
tenter_compile_by_folder(tenter_graph)
add_subdirectory(cpu)

tenter_part(tenter_cells
  SOURCES ir/evaluate.cpp loops/plain_tensors.cpp
          record/activation_rules.cpp record/captures.cpp record/comparison.cpp
          record/complex_rules.cpp record/contraction.cpp record/custom_functions.cpp
          record/elementwise_rules.cpp record/gradient_hooks.cpp record/index_rules.cpp
          record/interception.cpp record/same_work.cpp record/taps.cpp
          record/layer_rules.cpp record/normalization_rules.cpp record/operator_call.cpp
          record/product_rules.cpp record/random_rules.cpp record/real_tensors.cpp
          record/recording.cpp record/reduction_rules.cpp record/rows.cpp record/rules.cpp
          record/running_rows.cpp record/shape.cpp record/shape_rules.cpp record/survey.cpp
          record/symbolic_tensor.cpp record/symbols.cpp record/tracer.cpp record/view_rules.cpp
          runtime/absent_gradients.cpp runtime/arguments.cpp runtime/autograd_node.cpp
          runtime/backend.cpp runtime/choice.cpp runtime/compiled_step.cpp runtime/fallback.cpp
          runtime/faults.cpp runtime/fixed_steps.cpp runtime/kept_arguments.cpp runtime/launch.cpp
          runtime/launch_backward.cpp runtime/padding.cpp runtime/replay.cpp runtime/scan.cpp
          runtime/segments.cpp runtime/step_cache.cpp runtime/stepping.cpp runtime/streamed_step.cpp
          runtime/backward_plan.cpp runtime/large_blocks.cpp runtime/padding_filter.cpp runtime/taps.cpp
          runtime/trust.cpp runtime/window.cpp
          runtime/ring_buffer.cpp runtime/side_by_side.cpp
          runtime/stream_pipeline.cpp runtime/strided_copy.cpp
  LINK tenter_cells_headers absl::flat_hash_map absl::flat_hash_set absl::hash absl::strings)
target_precompile_headers(tenter_cells PRIVATE
  <torch/nn/module.h> <torch/csrc/autograd/custom_function.h> <absl/container/flat_hash_map.h>)

add_subdirectory(cuda)
tenter_compile_by_folder(tenter_cells)
set_source_files_properties(ir/evaluate.cpp loops/plain_tensors.cpp PROPERTIES UNITY_GROUP runtime)

# The Python package has layers of its own.
if(NOT SKBUILD)
  tenter_part(tenter_layers
    SOURCES layers/built_in.cpp layers/cell.cpp layers/checks.cpp layers/drop_in.cpp
            layers/layers.cpp layers/module_bytes.cpp layers/packed.cpp layers/recurrences.cpp
            layers/recurrent.cpp layers/scan.cpp layers/stacked.cpp layers/stream_engine.cpp
            layers/recording_barrier.cpp layers/stream_hooks.cpp layers/stream_start.cpp
    LINK tenter_cells_headers absl::flat_hash_map absl::flat_hash_set absl::hash absl::strings)
  target_precompile_headers(tenter_layers REUSE_FROM tenter_cells)
  tenter_compile_by_folder(tenter_layers)
endif()
