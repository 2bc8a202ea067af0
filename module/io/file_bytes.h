#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace tenter::io {

// A copy of a file in memory. A mapping would follow what others write to the file, also after its
// checksums have been verified.
class FileBytes {
 public:
  // Throws if the file changes while it is read.
  explicit FileBytes(const std::filesystem::path& path);

  std::string_view bytes() const { return {start_.get(), start_.get_deleter().size}; }

 private:
  struct Unmap {
    void operator()(char* start) const;
    size_t size;
  };

  std::unique_ptr<char, Unmap> start_{nullptr, {0}};
};

}  // namespace tenter::io
