#pragma once

#include <filesystem>
#include <string_view>

#include "module/io/descriptor.h"

namespace tenter::io {

// Writes beside `path`, and puts the result in its place only once that is whole and on the disk.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  // Without a commit, removes what was written.
  ~AtomicFile();

  void write(size_t position, std::string_view bytes);
  void commit();

 private:
  std::filesystem::path target_, draft_;
  Descriptor file_;
  bool committed_ = false;
};

}  // namespace tenter::io
