// Finds the entries of a zip archive in memory, without copying them.
#pragma once

#include <zip.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "module/io/formats/stored_tensor.h"

namespace tenter::io {

class ZipArchive {
 public:
  explicit ZipArchive(Bytes file);
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;

  // With its slash: the folder of the first entry that is in one.
  std::string first_folder() const;
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const;
  // Throws unless the entry is there, is not compressed, and matches its checksum.
  Bytes read(const std::string& name);

  // Call this before any unpack(). Throws past the limit.
  void check_unpacked_size() const;
  bool is_compressed(const std::string& name) const;
  std::string unpack(const std::string& name);

 private:
  zip_stat_t stat_of(const std::string& name) const;
  void spend(size_t bytes, const std::string& name);
  static zip_int64_t serve(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command);
  size_t find_data(zip_uint64_t index, const std::string& name);

  Bytes file_;
  zip_uint64_t position_ = 0;
  zip_error_t error_{};
  size_t unread_bytes_;
  std::map<std::string, Bytes> entries_read_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive_{nullptr, zip_discard};
};

}  // namespace tenter::io
