tenter_folder(hooks)
tenter_part(tenter_hooks
  SOURCES adoption.cpp call.cpp called_children.cpp captures.cpp clone.cpp clone_tensors.cpp
          global_hooks.cpp hook_entry.cpp hook_state.cpp hook_table.cpp hook_tensors.cpp hookable.cpp
          module_size.cpp module_state.cpp paths.cpp tied_weights.cpp watchers.cpp
  LINK tenter_hooks_headers absl::flat_hash_map absl::flat_hash_set absl::function_ref absl::strings)
# One translation unit, because LibTorch's headers take longer than all of these files.
set_target_properties(tenter_hooks PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
