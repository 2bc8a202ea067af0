// A tensor as it lies in a file.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>
#include <vector>

namespace tenter::io {

static_assert(std::endian::native == std::endian::little, "Files are read without conversion.");

using Bytes = std::string_view;

// A name is empty where that format has none.
struct Dtype {
  int64_t size;
  std::string_view safetensors, storage_class, python;
};

inline constexpr std::array kDtypes{
#define TENTER_DTYPE(Name, size, safetensors, storage_class, python) \
  Dtype{size, safetensors, storage_class, python},
#include "module/io/formats/dtypes.def"
#undef TENTER_DTYPE
};

// Null if there is none.
const Dtype* find_dtype(std::string_view Dtype::* column, std::string_view name);

inline constexpr size_t kMaxDimensions = 64;

struct StoredTensor {
  const Dtype* dtype = nullptr;
  std::vector<int64_t> sizes, strides;
  Bytes storage;  // Need not be aligned.
  int64_t offset = 0;
  bool conjugated = false, negated = false;
  size_t place = 0;  // Among the tensors of a pickle, in the order in which it lists them.
};

// These throw for sizes that no tensor can have.
int64_t count_bytes(const Dtype& dtype, const std::vector<int64_t>& sizes, std::string_view name);
// Also if an element lies outside the storage.
void check_bounds(const StoredTensor& tensor, std::string_view name);

// For sizes that count_bytes() has accepted.
std::vector<int64_t> row_major_strides(const std::vector<int64_t>& sizes);

}  // namespace tenter::io
