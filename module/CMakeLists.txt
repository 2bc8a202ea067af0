tenter_folder(module BELOW dispatch hooks)
tenter_part(tenter_module
  SOURCES nn/any_layer.cpp nn/containers.cpp nn/in_place.cpp nn/stock_sizes.cpp
          tools/capture.cpp tools/captured_calls.cpp tools/draws.cpp tools/find_nan.cpp tools/observe.cpp
          tools/parametrize.cpp tools/parametrized.cpp tools/standard_parametrizations.cpp
          tools/summary.cpp tools/uncomputed.cpp tools/value_cache.cpp
  LINK tenter_module_headers absl::flat_hash_map absl::flat_hash_set absl::function_ref
       absl::str_format absl::strings)
set_target_properties(tenter_module PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# A system header could not stop a hidden forward(): see module.h.
set_target_properties(tenter PROPERTIES EXPORT_NO_SYSTEM ON)

add_subdirectory(io)
