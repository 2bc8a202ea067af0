// Compiled kernels and their verdicts, kept between runs. Any number of threads and processes may
// share a folder. One that cannot be written only costs time.
//
// An entry is a file named for the SHA-1 of its key. It holds the SHA-1 of that name and the value,
// and then the value. One that is damaged counts as missing.
#pragma once

#include <absl/functional/function_ref.h>
#include <tenter/export.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

namespace tenter::cuda {

// An entry that nobody else can open until this one is closed, or its process ends.
class LockedEntry {
 public:
  // Waits for the lock.
  explicit LockedEntry(std::filesystem::path path);
  LockedEntry(const LockedEntry&) = delete;
  LockedEntry& operator=(const LockedEntry&) = delete;
  ~LockedEntry();

  // Empty if nothing is kept.
  const std::filesystem::path& path() const { return path_; }
  std::optional<std::string> read() const;
  // On the disk when it returns. Without a value, the entry is missing again.
  void write(const std::optional<std::string>& value) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

class TENTER_API DiskCache {
 public:
  // With an empty folder, it keeps nothing.
  DiskCache(std::filesystem::path folder, uintmax_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  // 256 MiB in $XDG_CACHE_HOME/tenter, or else in ~/.cache/tenter.
  static DiskCache for_user();

  // Builds the value if its entry is missing. The entry appears by a rename, so a reader sees all
  // of it or nothing. Past the size limit, the entries that were used longest ago go.
  std::string get(const std::string& key, absl::FunctionRef<std::string()> build) const;

  LockedEntry lock(const std::string& key) const;

 private:
  // Creates the folder.
  std::filesystem::path entry_for(const std::string& key, const char* extension) const;
  void trim() const;

  std::filesystem::path folder_;
  uintmax_t max_bytes_;
};

}  // namespace tenter::cuda
