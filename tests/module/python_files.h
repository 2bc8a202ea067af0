#pragma once

#include <filesystem>
#include <string>

namespace tenter::testing {

// One of the files that the build has had write_checkpoints.py write.
inline std::filesystem::path python_file(const std::string& name) {
  return std::filesystem::path(TENTER_PYTHON_FILES) / name;
}

}  // namespace tenter::testing
