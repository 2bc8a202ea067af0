#include "module/io/formats/stored_tensor.h"

#include <algorithm>

#include "module/io/formats/file_error.h"

namespace tenter::io {

const Dtype* find_dtype(std::string_view Dtype::* column, std::string_view name) {
  const auto* const found = std::ranges::find(kDtypes, name, column);
  return name.empty() || found == kDtypes.end() ? nullptr : found;
}

int64_t count_bytes(const Dtype& dtype, const std::vector<int64_t>& sizes, std::string_view name) {
  if (sizes.size() > kMaxDimensions) {
    refuse("expected at most ", kMaxDimensions, " dimensions, but ", quote(name), " has ",
           sizes.size(), ".");
  }
  // The strides of an empty tensor have to fit as well.
  int64_t bytes = dtype.size;
  for (const int64_t size : sizes) {
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      refuse_as_damaged(quote(name), " has an impossible shape");
    }
  }
  return std::ranges::count(sizes, 0) != 0 ? 0 : bytes;
}

std::vector<int64_t> row_major_strides(const std::vector<int64_t>& sizes) {
  std::vector<int64_t> strides(sizes.size(), 1);
  for (size_t i = sizes.size(); i-- > 1;)
    strides[i - 1] = strides[i] * std::max<int64_t>(sizes[i], 1);
  return strides;
}

void check_bounds(const StoredTensor& tensor, std::string_view name) {
  const bool empty = count_bytes(*tensor.dtype, tensor.sizes, name) == 0;
  bool possible = tensor.sizes.size() == tensor.strides.size() && tensor.offset >= 0;
  int64_t last = tensor.offset;
  for (size_t i = 0; possible && i < tensor.sizes.size(); ++i) {
    int64_t step = 0;
    possible = tensor.strides[i] >= 0 &&
               !__builtin_mul_overflow(tensor.strides[i], tensor.dtype->size, &step) &&
               !__builtin_mul_overflow(tensor.strides[i], tensor.sizes[i] - 1, &step) &&
               !__builtin_add_overflow(last, step, &last);
  }
  if (!possible) refuse_as_damaged(quote(name), " has impossible strides");
  const int64_t elements = std::ssize(tensor.storage) / tensor.dtype->size;
  if (!empty && last >= elements) {
    refuse_as_damaged(quote(name), " reaches element ", last, " of a storage that has ", elements);
  }
}

}  // namespace tenter::io
