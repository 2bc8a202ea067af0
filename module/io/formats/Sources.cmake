# The readers of files, with what they need. That is not LibTorch, so the fuzzer builds them quickly.
find_package(nlohmann_json 3.11 REQUIRED)
find_package(ZLIB REQUIRED)
# Not by its CMake package, which on Debian also wants libzip's command-line tools.
find_path(LIBZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(LIBZIP_LIBRARY zip REQUIRED)

set(sources contents.cpp file_error.cpp json.cpp npz.cpp pickle.cpp pickled_contents.cpp
            pickled_tensor.cpp python_optimizer.cpp safetensors.cpp shard_index.cpp state_json.cpp
            stored_module.cpp stored_run.cpp stored_tensor.cpp torch_legacy.cpp torch_zip.cpp
            zip_archive.cpp)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)

# No Abseil containers: their layout changes under the sanitizer, and the library is built without.
add_library(tenter_format_sources INTERFACE)
target_sources(tenter_format_sources INTERFACE ${sources})
target_include_directories(tenter_format_sources SYSTEM INTERFACE ${LIBZIP_INCLUDE_DIR})
target_link_libraries(tenter_format_sources INTERFACE
  ${LIBZIP_LIBRARY} ZLIB::ZLIB nlohmann_json::nlohmann_json absl::function_ref absl::strings)
