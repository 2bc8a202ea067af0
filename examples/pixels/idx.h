// Reads MNIST's file format, IDX, compressed with gzip or not.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

struct ByteArray {
  std::vector<int64_t> sizes;
  std::vector<uint8_t> bytes;
};

// Takes `path`, or else that with ".gz". Throws std::runtime_error.
ByteArray read_idx(const std::filesystem::path& path, int rank);
