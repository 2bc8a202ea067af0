tenter_folder(dispatch BELOW hooks)
tenter_part(tenter_dispatch
  SOURCES backward_hooks.cpp backward_reach.cpp backward_run.cpp body_choice.cpp current_sequence.cpp
          graph_cache.cpp guard.cpp held_modules.cpp hook_barrier.cpp hooked_call.cpp seal.cpp
          substitute.cpp trace.cpp traced_backward.cpp tree_snapshot.cpp watched_tree.cpp weight_snapshot.cpp
  LINK tenter_dispatch_headers absl::flat_hash_map absl::flat_hash_set absl::function_ref
       absl::strings)
set_target_properties(tenter_dispatch PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
