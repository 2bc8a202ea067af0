tenter_folder(cells BELOW module dispatch hooks)

# The compiler's middle and the kernels do not see LibTorch's headers, which keeps them quick to
# compile.
tenter_part(tenter_graph
  SOURCES ir/arrange.cpp ir/builder.cpp ir/index_map.cpp ir/print.cpp ir/verify.cpp
          passes/activity.cpp passes/derive.cpp passes/min_cut.cpp passes/phases.cpp
          passes/saving.cpp passes/simplify.cpp passes/tiny_numbers.cpp loops/form.cpp loops/print.cpp
  LINK absl::flat_hash_map absl::function_ref absl::inlined_vector absl::strings)
tenter_compile_by_folder(tenter_graph)
add_subdirectory(cpu)

tenter_part(tenter_cells
  SOURCES ir/evaluate.cpp
          layers/built_in.cpp
  LINK tenter_cells_headers absl::flat_hash_map absl::flat_hash_set absl::hash absl::strings)
target_precompile_headers(tenter_cells PRIVATE
  <torch/nn/module.h> <torch/csrc/autograd/custom_function.h> <absl/container/flat_hash_map.h>)

add_subdirectory(cuda)
tenter_compile_by_folder(tenter_cells)
