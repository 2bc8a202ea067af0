// Reads text files as a sequence of character numbers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

struct Text {
  std::vector<int64_t> characters;
  std::vector<std::string> alphabet;  // Each character's UTF-8.
};

// Joins the files. Throws std::runtime_error for one that is missing, empty or not UTF-8.
Text read_text(const std::vector<std::string>& paths);
