#pragma once

#include <cstdint>

namespace tenter::loops {

// The memory behind a slot, with strides in elements. An axis that a value lacks has stride 0.
struct Strided {
  void* data = nullptr;
  int64_t step = 0;
  int64_t row = 0;
  int64_t column = 0;

  bool operator==(const Strided&) const = default;
};

}  // namespace tenter::loops
