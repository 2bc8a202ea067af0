// A torch::nn::Module that holds hooks. Subclass tenter::Module, which adds the call.
//
//   auto handle = tenter::find(*model, "encoder.fc").register_forward_hook(hook);
//
// has_hooks() is true exactly while one of this module's lists is not empty. Any thread may add or
// remove hooks, also in the module's constructor or while others call it; a call that starts after
// a registration has returned runs that hook. A copy gets its own copies of the hooks. A move takes
// the hooks along, and their handles follow.
#pragma once

#include <tenter/call.h>
#include <tenter/detail/module_size.h>
#include <tenter/global_hooks.h>
#include <tenter/hook_handle.h>
#include <torch/nn/module.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace tenter {
namespace detail {

// A table of hooks and, inside the module so that a call reads it with one load, the table's flags.
class HookOwner {
 public:
  HookOwner();
  HookOwner(const HookOwner& other);
  HookOwner(HookOwner&& other) noexcept;
  HookOwner& operator=(const HookOwner& other);
  HookOwner& operator=(HookOwner&& other) noexcept;
  ~HookOwner();

  uint8_t flags() const noexcept { return flags_.load(std::memory_order_relaxed); }
  HookTable& table() const { return *table_; }

 private:
  HookFlags flags_{0};
  std::shared_ptr<HookTable> table_;
};

class HookedCall;

}  // namespace detail

class Hookable : public torch::nn::Module {
 public:
  using torch::nn::Module::Module;

  HookHandle register_forward_pre_hook(Hook hook, HookOptions options = {});
  HookHandle register_forward_hook(Hook hook, HookOptions options = {});

  // Counts this module's own hooks: not its children's, and not global ones.
  bool has_hooks() const noexcept { return hooks_.flags() != 0; }

  // Whether a call would run a hook on this module, its own or a global one.
  bool call_is_hooked() const noexcept {
    return (hooks_.flags() | detail::global_hook_flags.load(std::memory_order_relaxed)) != 0;
  }

  // The module that a Hooked wraps, which is not among its children. Null for any other.
  const torch::nn::Module* adopted() const noexcept { return adopted_; }

  template <class Child>
  std::shared_ptr<Child> register_module(std::string name, std::shared_ptr<Child> child) {
    detail::note_module_size<Child>();
    return torch::nn::Module::register_module(std::move(name), std::move(child));
  }

  template <class Child>
  std::shared_ptr<Child> register_module(std::string name,
                                         const torch::nn::ModuleHolder<Child>& child) {
    return register_module(std::move(name), child.ptr());
  }

 protected:
  // Presents the parameters, buffers, children and mode of `layer` as this module's own.
  void adopt(torch::nn::Module& layer);

  // Gives this module and those under it the tensors, mode and hooks of their namesakes in
  // `source`.
  void copy_tree_from(const torch::nn::Module& source, const std::optional<at::Device>& device);

 private:
  friend class detail::HookedCall;

  // A stock parent's clone() builds new children and then calls this on each.
  void clone_(torch::nn::Module& other, const std::optional<at::Device>& device) override {
    copy_tree_from(other, device);
  }

  detail::HookOwner hooks_;
  const torch::nn::Module* adopted_ = nullptr;
};

// The module at a dotted path under `root`, which is itself at "". Throws if there is none, or if
// it is a stock module and so cannot hold hooks.
Hookable& find(torch::nn::Module& root, std::string_view path);

}  // namespace tenter
