tenter_public_headers(hooks BELOW torch)
tenter_part(tenter_hooks
  SOURCES global_hooks.cpp hook_table.cpp hookable.cpp module_size.cpp
  LINK tenter_hooks_headers absl::flat_hash_map absl::function_ref absl::strings)
