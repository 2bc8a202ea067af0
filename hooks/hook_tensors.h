// The tensors of hooks of a registered type follow to(). Like parameters they change in place, so
// whatever else holds one, such as the model or an optimizer, still holds the same.
#pragma once

#include <tenter/hookable.h>

#include <optional>

namespace tenter::detail {

// The arguments of one to().
struct Conversion {
  Conversion(at::Device device, at::ScalarType dtype, bool non_blocking)
      : device(device), dtype(dtype), non_blocking(non_blocking) {}
  Conversion(at::Device device, bool non_blocking) : device(device), non_blocking(non_blocking) {}
  Conversion(at::ScalarType dtype, bool non_blocking) : dtype(dtype), non_blocking(non_blocking) {}

  std::optional<at::Device> device;
  std::optional<at::ScalarType> dtype;
  bool non_blocking;
};

// Throws if a hook at or under `root` holds a view that would come apart from the model's tensor.
void check_hooks_can_follow(const Hookable& root, const Conversion& conversion);

// Of the module's own hooks.
void convert_hook_tensors(const Hookable& module, const Conversion& conversion);

}  // namespace tenter::detail
