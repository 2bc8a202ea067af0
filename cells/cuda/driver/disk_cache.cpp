#include "cells/cuda/driver/disk_cache.h"

#include <c10/util/env.h>
#include <c10/util/hash.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <random>
#include <tuple>
#include <vector>

namespace tenter::cuda {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 40;
constexpr uintmax_t kUserCacheBytes = uintmax_t{256} << 20U;
constexpr const char* kKernel = ".kernel";
constexpr const char* kVerdict = ".verdict";

std::string digest(const std::string& text) { return c10::sha1(text).str(); }

std::string with_digest(const fs::path& entry, const std::string& value) {
  return digest(entry.stem().string() + value) + value;
}

std::optional<std::string> read_entry(const fs::path& entry) {
  std::error_code error;
  const uintmax_t size = fs::file_size(entry, error);
  if (error || size < kDigestLength || size > kUserCacheBytes) return std::nullopt;
  std::string content(size, '\0');
  std::ifstream(entry, std::ios::binary).read(content.data(), std::ssize(content));
  std::string value = content.substr(kDigestLength);
  if (content != with_digest(entry, value)) return std::nullopt;
  fs::last_write_time(entry, fs::file_time_type::clock::now(), error);
  return value;
}

void publish(const fs::path& entry, const std::string& value) {
  // With the extension, so that trim() removes it if this process is killed.
  const fs::path draft =
      fs::path(entry).replace_extension(std::to_string(std::random_device()()) + kKernel);
  std::ofstream file(draft, std::ios::binary);
  file << with_digest(entry, value);
  file.close();
  std::error_code error;
  if (file) fs::rename(draft, entry, error);
  fs::remove(draft, error);
}

}  // namespace

LockedEntry::LockedEntry(fs::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
  // Without the lock, a check that is under way elsewhere would look like one that was killed.
  if (TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_EX)) != 0) path_.clear();
}

LockedEntry::~LockedEntry() {
  flock(descriptor_, LOCK_UN);  // A forked child may hold a copy of the descriptor.
  close(descriptor_);
}

std::optional<std::string> LockedEntry::read() const { return read_entry(path_); }

void LockedEntry::write(const std::optional<std::string>& value) const {
  if (path_.empty()) return;
  std::ofstream(path_, std::ios::binary) << (value ? with_digest(path_, *value) : "");
  fdatasync(descriptor_);
}

DiskCache DiskCache::for_user() {
  const fs::path cache = c10::utils::get_env("XDG_CACHE_HOME").value_or("");
  if (cache.is_absolute()) return {cache / "tenter", kUserCacheBytes};
  const fs::path home = c10::utils::get_env("HOME").value_or("");
  return {home.is_absolute() ? home / ".cache" / "tenter" : fs::path(), kUserCacheBytes};
}

std::string DiskCache::get(const std::string& key, absl::FunctionRef<std::string()> build) const {
  if (folder_.empty()) return build();
  const fs::path entry = entry_for(key, kKernel);
  if (std::optional<std::string> kept = read_entry(entry)) return *std::move(kept);
  std::string value = build();
  publish(entry, value);
  trim();
  return value;
}

LockedEntry DiskCache::lock(const std::string& key) const {
  return LockedEntry(folder_.empty() ? fs::path() : entry_for(key, kVerdict));
}

fs::path DiskCache::entry_for(const std::string& key, const char* extension) const {
  std::error_code error;
  // Entries are code that this user will run.
  if (fs::create_directories(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);
  return folder_ / (digest(key) + extension);
}

void DiskCache::trim() const {
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    std::error_code gone;
    const uintmax_t size = file->file_size(gone);
    const fs::path extension = file->path().extension();
    if (gone || (extension != kKernel && extension != kVerdict)) continue;
    entries.emplace_back(file->last_write_time(gone), size, file->path());
  }
  std::ranges::sort(entries, std::greater());
  for (uintmax_t total = 0; const auto& [time, size, path] : entries) {
    total += size;
    if (total > max_bytes_) fs::remove(path, error);
  }
}

}  // namespace tenter::cuda
