// Compiled kernels, kept between runs. Any number of threads and processes may share a folder.
//
// An entry is a file named for the SHA-1 of its key. It holds the SHA-1 of that name and the value,
// and then the value. It appears by a rename, so a reader sees all of it or nothing.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>

namespace tenter::cuda {

class DiskCache {
 public:
  // With an empty folder, it keeps nothing.
  DiskCache(std::filesystem::path folder, uintmax_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  // 256 MiB in $XDG_CACHE_HOME/tenter, or else in ~/.cache/tenter.
  static DiskCache for_user();

  // Builds the value if its entry is missing or damaged. A folder that cannot be written only costs
  // time. Past the size limit, the entries that were used longest ago go.
  std::string get(const std::string& key, absl::FunctionRef<std::string()> build) const;

 private:
  void publish(const std::filesystem::path& entry, const std::string& content) const;
  void trim() const;

  std::filesystem::path folder_;
  uintmax_t max_bytes_;
};

}  // namespace tenter::cuda
