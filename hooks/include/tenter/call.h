// What a hook receives: the tensors, or the gradients, of one call of one module.
//
//   module->register_forward_hook([](tenter::Call& call) {
//     call.outputs[0] = call.outputs[0] * call.argument<double>(1);
//   });
//
// A Call or BackwardCall lives while its hooks run and belongs to that thread. Copy the tensors
// that you want to keep. A hook may replace tensors, but not add or remove any.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>
#include <tenter/export.h>

#include <cstdint>
#include <functional>
#include <span>
#include <typeinfo>

namespace tenter {

class Hookable;

namespace detail {
class HookedCall;

struct TENTER_API Argument {
  const std::type_info* type;
  const void* value;
  bool consumed;  // The body takes it by value, and it cannot be copied.
};
}  // namespace detail

class TENTER_API Call {
 public:
  using Tensors = c10::SmallVector<at::Tensor, 4>;

  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  Hookable& module() const { return *module_; }

  // The arguments as the caller gave them, tensors or not. Throws unless T is that one's type.
  template <class T>
  const T& argument(size_t index) const {
    return *static_cast<const T*>(find_argument(index, typeid(T)));
  }
  size_t argument_count() const { return arguments_.size(); }

  // Whether the body or a hook has thrown. Only always_call hooks and observers can see true.
  bool failed() const { return failed_; }

  // Unique in the process, and the same in this call's BackwardCall.
  uint64_t id() const;

  // The arguments' tensors, depth first. A pre-forward hook may replace them.
  Tensors inputs;
  // The result's tensors. A forward hook may replace them. Empty until the body has returned.
  Tensors outputs;

 private:
  friend class detail::HookedCall;

  explicit Call(Hookable& module) : module_(&module) {}
  const void* find_argument(size_t index, const std::type_info& type) const;

  Hookable* module_;
  std::span<const detail::Argument> arguments_;
  mutable uint64_t id_ = 0;
  bool body_started_ = false;
  bool failed_ = false;
};

class TENTER_API BackwardCall {
 public:
  BackwardCall(Hookable* module, uint64_t id) : module_(module), id_(id) {}

  // A graph does not keep its modules alive. Throws if this one has been destroyed.
  Hookable& module() const;

  uint64_t id() const { return id_; }

  // One for each of Call::inputs, undefined where there is no gradient. A backward hook may replace
  // them. Empty in a backward pre-hook.
  Call::Tensors grad_inputs;
  // One for each of Call::outputs, likewise. A backward pre-hook may replace them.
  Call::Tensors grad_outputs;

 private:
  Hookable* module_;
  uint64_t id_;
};

using Hook = std::function<void(Call&)>;
using BackwardHook = std::function<void(BackwardCall&)>;

enum class HookKind : uint8_t { kForwardPre, kForward, kBackwardPre, kBackward };

struct TENTER_API HookOptions {
  // Run before the hooks that are already in the same list.
  bool prepend = false;
  // For a forward hook: run even if the body or an earlier hook has thrown.
  bool always_call = false;
  // Marks a hook as tooling rather than part of the model: a copy of the module does not get it.
  bool transient = false;
  // Says that the hook is a pure function of its tensors. Inside a recurrent step it then becomes
  // part of the fused kernel, and is NOT called at each step: it is called to be recorded, on
  // tensors that hold no data. Anywhere else it runs as any other hook.
  bool traced = false;
};

// Looks at calls without being a hook, so a fused or compiled body still runs, as one call.
// `before` precedes the hooks. If it returns, `after` follows them, also when the call throws.
// Neither may write to the tensors. Either may be empty.
struct TENTER_API Observer {
  std::function<void(const Call&)> before;
  std::function<void(const Call&)> after;
};

}  // namespace tenter
