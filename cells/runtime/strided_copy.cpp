#include "cells/runtime/strided_copy.h"

#include <algorithm>

namespace tenter::runtime {
namespace {

template <class T>
// NOLINTNEXTLINE(misc-no-recursion): once for each axis.
void copy_axes(T* to, const int64_t* to_strides, const T* from, const int64_t* from_strides,
               c10::IntArrayRef sizes) {
  if (sizes.empty()) {
    *to = *from;
  } else if (sizes.size() > 1) {
    for (int64_t i = 0; i < sizes[0]; ++i) {
      copy_axes(to + (i * *to_strides), to_strides + 1, from + (i * *from_strides),
                from_strides + 1, sizes.slice(1));
    }
  } else if (*to_strides == 1 && *from_strides == 1) {
    std::copy_n(from, sizes[0], to);
  } else {
    for (int64_t i = 0; i < sizes[0]; ++i) to[i * *to_strides] = from[i * *from_strides];
  }
}

}  // namespace

void copy_strided(StridedNumbers to, StridedNumbers from, c10::IntArrayRef sizes, size_t element) {
  while (!sizes.empty() && sizes.back() == 1) sizes = sizes.slice(0, sizes.size() - 1);
  const auto copy_as = [&]<class T>(T /*number*/) {
    copy_axes(static_cast<T*>(to.data), to.strides.data(), static_cast<const T*>(from.data),
              from.strides.data(), sizes);
  };
  element == sizeof(float) ? copy_as(float{}) : copy_as(double{});
}

}  // namespace tenter::runtime
