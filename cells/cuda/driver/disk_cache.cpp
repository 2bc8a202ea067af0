#include "cells/cuda/driver/disk_cache.h"

#include <c10/util/env.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <tuple>
#include <vector>

namespace tenter::cuda {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 40;
constexpr const char* kExtension = ".kernel";

std::string digest(const std::string& text) { return c10::sha1(text).str(); }

}  // namespace

DiskCache DiskCache::for_user() {
  constexpr uintmax_t kMaxBytes = uintmax_t{256} << 20U;
  const fs::path cache = c10::utils::get_env("XDG_CACHE_HOME").value_or("");
  if (cache.is_absolute()) return {cache / "tenter", kMaxBytes};
  const fs::path home = c10::utils::get_env("HOME").value_or("");
  return {home.is_absolute() ? home / ".cache" / "tenter" : fs::path(), kMaxBytes};
}

std::string DiskCache::get(const std::string& key, absl::FunctionRef<std::string()> build) const {
  if (folder_.empty()) return build();
  const std::string name = digest(key);
  const fs::path entry = folder_ / (name + kExtension);
  std::error_code error;
  if (const uintmax_t size = fs::file_size(entry, error);
      !error && size >= kDigestLength && size <= max_bytes_) {
    std::string content(size, '\0');
    std::ifstream(entry, std::ios::binary).read(content.data(), std::ssize(content));
    std::string value = content.substr(kDigestLength);
    if (content.starts_with(digest(name + value))) {
      fs::last_write_time(entry, fs::file_time_type::clock::now(), error);
      return value;
    }
  }
  std::string value = build();
  publish(entry, digest(name + value) + value);
  trim();
  return value;
}

void DiskCache::publish(const fs::path& entry, const std::string& content) const {
  std::error_code error;
  // Entries are code that this user will run.
  if (fs::create_directories(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);
  // With the extension, so that trim() removes it if this process is killed.
  const fs::path draft =
      fs::path(entry).replace_extension(std::to_string(std::random_device()()) + kExtension);
  std::ofstream file(draft, std::ios::binary);
  file << content;
  file.close();
  if (file) fs::rename(draft, entry, error);
  fs::remove(draft, error);
}

void DiskCache::trim() const {
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    std::error_code gone;
    const uintmax_t size = file->file_size(gone);
    if (gone || file->path().extension() != kExtension) continue;
    entries.emplace_back(file->last_write_time(gone), size, file->path());
  }
  std::ranges::sort(entries, std::greater());
  for (uintmax_t total = 0; const auto& [time, size, path] : entries) {
    total += size;
    if (total > max_bytes_) fs::remove(path, error);
  }
}

}  // namespace tenter::cuda
