#pragma once

#include <tenter/export.h>

#include <filesystem>
#include <optional>
#include <string_view>

#include "module/io/descriptor.h"

namespace tenter::io {

// Writes beside `path`, and puts the result in its place only once that is whole and on the disk.
//
// The draft has no name until then, so a kill leaves nothing. Where the file system has no such
// files, and just before the rename, it has a name that the next save to `path` tries first. Its
// writer holds a lock on it, so one without a lock has been left behind, and is removed.
class TENTER_API AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  // Without a commit, removes what was written.
  ~AtomicFile();

  void write(size_t position, std::string_view bytes);
  void commit();

 private:
  // `create` makes a file of the name that it is given, and returns false if there is one.
  void name_draft(const auto& create);

  std::filesystem::path target_;
  std::filesystem::path draft_;  // Empty while there is none of that name.
  std::optional<Descriptor> file_;
};

}  // namespace tenter::io
