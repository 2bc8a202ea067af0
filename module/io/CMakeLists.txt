include(formats/Sources.cmake)
tenter_part(tenter_formats LINK tenter_format_sources)

tenter_part(tenter_io
  SOURCES apply_match.cpp assigned_members.cpp atomic_file.cpp checkpoint.cpp file_bytes.cpp hook_loader.cpp
          hook_saver.cpp load.cpp load_undo.cpp match.cpp model_tree.cpp opened_file.cpp
          optimizer_fields.cpp optimizer_loader.cpp own_file.cpp predecessors.cpp reading.cpp
          run_loader.cpp run_saver.cpp shards.cpp state_dict.cpp stock_archive.cpp stored_state.cpp
  LINK tenter_module_headers absl::flat_hash_map absl::flat_hash_set absl::function_ref ZLIB::ZLIB)

set_target_properties(tenter_formats tenter_io PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
