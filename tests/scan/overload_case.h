// A step that calls one overload of ATen, with arguments made up from its schema.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>

#include "tests/support/scan_loop.h"

namespace tenter::testing {

// What the tensors after the first are.
enum class Operands : uint8_t { kValues, kNumber, kVector, kMatrix };

struct ArgumentStyle {
  const char* name;
  std::vector<int64_t> shape;  // Of the first tensor, with the batch.
  int64_t dim;
  Operands operands = Operands::kValues;
  bool avoids_defaults = false;
  bool is_signed = false;  // Else all data is within (0, 1), or a small positive integer.
  at::ScalarType dtype = at::kDouble;
  at::ScalarType other_dtype = dtype;
};

// Empty if the plain loop refuses the arguments. Has gradients if the loop does.
std::optional<ScanCase> overload_case(const c10::OperatorHandle& overload,
                                      const ArgumentStyle& style);

}  // namespace tenter::testing
