// What a program's source depends on besides the program and the device.
#pragma once

#include <tenter/schedule.h>

#include <compare>
#include <cstdint>
#include <vector>

namespace tenter::cuda {

enum class Format : uint8_t { kFloat, kDouble, kHalf, kBFloat, kTf32 };

constexpr int bytes_of(Format format) {
  if (format == Format::kDouble) return 8;
  return format == Format::kHalf || format == Format::kBFloat ? 2 : 4;
}

// The format of all arithmetic outside products, and of their sums.
constexpr Format real_format(Format product) {
  return product == Format::kDouble ? Format::kDouble : Format::kFloat;
}

// The format of a tensor that holds a product's operand.
constexpr Format tensor_format(Format product) {
  return product == Format::kTf32 ? Format::kFloat : product;
}

struct Variant {
  Schedule schedule = Schedule::kPerStep;
  Format product = Format::kFloat;
  std::vector<Format> arrays;

  auto operator<=>(const Variant&) const = default;
};

}  // namespace tenter::cuda
