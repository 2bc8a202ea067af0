// Reads a checkpoint that is one file, or several that an index or their folder stands for.
#pragma once

#include <filesystem>
#include <vector>

#include "module/io/file_bytes.h"
#include "module/io/formats/contents.h"

namespace tenter::io {

struct ReadFiles {
  std::vector<FileBytes> files;
  Contents contents;  // Points into those.
};

// Throws FileError.
ReadFiles read_files(std::filesystem::path path);

}  // namespace tenter::io
