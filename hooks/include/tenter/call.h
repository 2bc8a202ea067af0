// What a forward or pre-forward hook receives: the tensors of one call of one module.
//
//   module->register_forward_hook([](tenter::Call& call) { call.outputs[0] = call.outputs[0] * 2;
//   });
//
// A Call lives for the length of the call and belongs to the calling thread. Copy the tensors that
// you want to keep.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <functional>

namespace tenter {

class Hookable;

class Call {
 public:
  using Tensors = c10::SmallVector<at::Tensor, 4>;

  explicit Call(Hookable& module) : module_(&module) {}

  Hookable& module() const { return *module_; }

  // The arguments' tensors, depth first. A pre-forward hook may replace them, but not add or
  // remove.
  Tensors inputs;
  // The result's tensors, likewise for a forward hook. Empty until the body has returned.
  Tensors outputs;

 private:
  Hookable* module_;
};

using Hook = std::function<void(Call&)>;

struct HookOptions {
  // Run before the hooks that are already in the same list.
  bool prepend = false;
  // For a forward hook: run even if the body or an earlier hook has thrown.
  bool always_call = false;
  // Marks a hook as tooling rather than part of the model. It runs like any other.
  bool transient = false;
};

}  // namespace tenter
