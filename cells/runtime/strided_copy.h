// A copy between memory of any strides that, unlike ATen's, allocates nothing.
#pragma once

#include <c10/util/ArrayRef.h>

#include <cstddef>
#include <cstdint>

namespace tenter::runtime {

struct StridedNumbers {
  void* data;
  c10::IntArrayRef strides;  // In elements, of any sign.
};

// `element` is the size of a float or of a double.
void copy_strided(StridedNumbers to, StridedNumbers from, c10::IntArrayRef sizes, size_t element);

}  // namespace tenter::runtime
