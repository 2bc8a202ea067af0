// A torch::nn::Module that holds hooks. Subclass tenter::Module, which adds the call.
//
//   auto handle = tenter::find(*model, "encoder.fc").register_forward_hook(hook);
//
// has_hooks() is true exactly while one of this module's lists is not empty. Any thread may add or
// remove hooks, also in the module's constructor, inside a hook or while others call it; a call
// that starts after a registration has returned runs that hook. A copy gets its own copies of the
// hooks. A move takes the hooks along, and their handles follow.
#pragma once

#include <tenter/call.h>
#include <tenter/clone.h>
#include <tenter/detail/changing.h>
#include <tenter/detail/hidden_forward.h>
#include <tenter/detail/module_size.h>
#include <tenter/export.h>
#include <tenter/global_hooks.h>
#include <tenter/hook_handle.h>
#include <tenter/state_dict_call.h>
#include <torch/nn/module.h>

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tenter {

class Substitution;

struct TENTER_API SubstituteOptions {
  // The compiled body has no backward pass, so the original runs while grad mode is on.
  bool inference_only = false;
  // It reads the module's own tensors at each call, and has no copy that a write would outdate.
  bool reads_live_weights = false;
};

namespace detail {
struct Access;
class LayerAccess;
struct Registered;
inline const std::shared_ptr<HookTable>& table_of(const Hookable& module);
}  // namespace detail

class TENTER_API Hookable : public torch::nn::Module {
 public:
  Hookable();
  explicit Hookable(std::string name);
  Hookable(const Hookable& other);
  Hookable(Hookable&& other) noexcept;
  Hookable& operator=(const Hookable& other);
  Hookable& operator=(Hookable&& other);  // NOLINT(*-noexcept-move-*, *-escape): a seal throws.
  ~Hookable() override;

  // These throw while the module is sealed.
  HookHandle register_forward_pre_hook(Hook hook, HookOptions options = {});
  HookHandle register_forward_hook(Hook hook, HookOptions options = {});
  HookHandle register_full_backward_pre_hook(BackwardHook hook, HookOptions options = {});
  HookHandle register_full_backward_hook(BackwardHook hook, HookOptions options = {});

  // See state_dict_call.h. A module's pre-hooks run before its children's, its post-hooks after.
  HookHandle register_state_dict_pre_hook(StateDictHook hook);
  HookHandle register_state_dict_post_hook(StateDictHook hook);
  HookHandle register_load_state_dict_pre_hook(StateDictHook hook);
  HookHandle register_load_state_dict_post_hook(StateDictHook hook);

  // Not a hook: it is not listed, counted or copied. tenter::observe does this for a tree.
  ScopedHook register_observer(Observer observer);

  // These five concern this module's own hooks: not its children's, and not global ones.
  bool has_hooks() const noexcept { return (own_flags() & detail::kHookFlags) != 0; }
  // By kind, and within a kind in the order in which they run.
  std::vector<HookInfo> hooks() const;
  void remove_all_hooks();
  // Copies of the hooks of that type, in the same order, with their state as it is now. A copy
  // shares its tensors with the hook. Another thread must not be changing that state.
  template <class T>
  std::vector<T> hooks() const {
    std::vector<T> found;
    visit_hooks([&](const Hook* forward, const BackwardHook* backward) {
      const T* const hook = forward != nullptr ? forward->target<T>() : backward->target<T>();
      if (hook != nullptr) found.push_back(*hook);
    });
    return found;
  }
  // The same, where there is exactly one. Otherwise it throws.
  template <class T>
  T hook() const {
    std::vector<T> found = hooks<T>();
    check_one_hook(typeid(T), found.size());
    return std::move(found.front());
  }

  // Whether a call would run a hook on this module, its own or a global one.
  bool call_is_hooked() const noexcept { return (call_flags() & detail::kHookFlags) != 0; }
  // Whether a call would do nothing but run the body.
  bool call_is_plain() const noexcept { return call_flags() == 0; }
  bool is_sealed() const noexcept;

  // See substitute.h.
  template <class Body>
  Substitution substitute(Body compiled, SubstituteOptions options = {});

  // The module that a Hooked wraps, which is not among its children. Null for any other.
  const torch::nn::Module* adopted() const noexcept { return adopted_.get(); }

  // A module from rebuild(), with copies of this one's tensors, modes and hooks at every depth.
  // What is shared or tied in this one is so in the copy.
  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<at::Device>& device = std::nullopt) const override;

  // The rest is torch::nn::Module's interface, made to tell guards of a change. to() also converts
  // the tensors of hooks of a registered type, in place.
  void train(bool on = true) override;
  bool is_training() const noexcept override;
  void to(at::Device device, at::ScalarType dtype, bool non_blocking = false) override;
  void to(at::ScalarType dtype, bool non_blocking = false) override;
  void to(at::Device device, bool non_blocking = false) override;
  // An archive carries the hooks as well: see checkpoint.h. An override has to call these.
  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;

  // These first catch up with the layer inside each Hooked.
  // NOLINTBEGIN(*-shadowing-*): they are not virtual.
  std::vector<at::Tensor> parameters(bool recurse = true) const;
  std::vector<at::Tensor> buffers(bool recurse = true) const;
  torch::OrderedDict<std::string, at::Tensor> named_parameters(bool recurse = true) const;
  torch::OrderedDict<std::string, at::Tensor> named_buffers(bool recurse = true) const;
  // NOLINTEND(*-shadowing-*)

  template <class Child>
  std::shared_ptr<Child> register_module(std::string name, std::shared_ptr<Child> child) {
    const detail::Changing changing = admit<Child>();
    return torch::nn::Module::register_module(std::move(name), std::move(child));
  }
  template <class Child>
  std::shared_ptr<Child> register_module(std::string name,
                                         const torch::nn::ModuleHolder<Child>& child) {
    return register_module(std::move(name), child.ptr());
  }
  template <class Child>
  std::shared_ptr<Child> replace_module(const std::string& name, std::shared_ptr<Child> child) {
    check_may_drop_child(name);
    const detail::Changing changing = admit<Child>();
    note_displaced(name);
    return torch::nn::Module::replace_module(name, std::move(child));
  }
  template <class Child>
  std::shared_ptr<Child> replace_module(const std::string& name,
                                        const torch::nn::ModuleHolder<Child>& child) {
    return replace_module(name, child.ptr());
  }
  void unregister_module(const std::string& name);  // NOLINT(*-shadowing-*): it is not virtual.

 protected:
  // For clone(): a new module of this type, as the constructor leaves it.
  virtual std::shared_ptr<Hookable> rebuild() const;

  // For tenter::parametrize: the member through which the body reads this parameter, or null.
  virtual at::Tensor* parameter_member(const std::string& /*name*/) { return nullptr; }

  // Presents the parameters, buffers, children and mode of `layer` as this module's own.
  void adopt(std::shared_ptr<torch::nn::Module> layer);

 private:
  friend struct detail::Access;
  friend class detail::LayerAccess;
  friend const std::shared_ptr<detail::HookTable>& detail::table_of(const Hookable& module);

  // The std::function types that a substitute may have. Empty if only a call can tell.
  virtual std::vector<const std::type_info*> body_types() const { return {}; }
  // Whether a change in the bytes of the subclass means that someone has assigned to a member.
  virtual bool has_user_members() const { return false; }
  // Otherwise, the bytes of the options that a user may assign to.
  virtual std::string_view option_bytes() const { return {}; }
  // For clone(): takes over what may have changed in `source` since it was built, such as options.
  virtual void copy_settings_from(const Hookable& /*source*/,
                                  const std::optional<at::Device>& /*device*/) {}
  // Equal for modules that compute the same from the same state.
  virtual std::string kind() const { return name(); }
  // Lets a container refuse an edit that would change its list of children but not what it calls.
  virtual void check_may_drop_child(const std::string& /*name*/) const {}

  // A stock parent's clone() builds new children and then calls this on each.
  void clone_(torch::nn::Module& other, const std::optional<at::Device>& device) override;

  template <class Child>
  detail::Changing admit() {
    [[maybe_unused]] const detail::RefuseHiddenForward<Child> checked;
    detail::note_module_size<Child>();
    return {*this, detail::Change::kChildren};
  }

  // One of the two is null.
  void visit_hooks(const std::function<void(const Hook*, const BackwardHook*)>& visit) const;
  void check_one_hook(const std::type_info& type, size_t count) const;

  template <class... Target>
  void convert(Target... target);
  std::vector<std::shared_ptr<torch::nn::Module>> children_not_adopted() const;
  bool is_as_adopted() const;
  // Returns whether the layer has other parameters or children.
  bool follow_adopted();
  // Warns of those, because an optimizer may have been given the old ones in the meantime.
  void follow_adopted_late();
  void note_displaced(const std::string& name);

  uint8_t own_flags() const noexcept { return flags_.load(std::memory_order_relaxed); }
  uint8_t call_flags() const noexcept {
    return own_flags() | detail::global_call_flags.load(std::memory_order_relaxed);
  }

  // The table's flags are here so that a call reads them with one load.
  detail::CallFlags flags_{0};
  bool follows_calls_ = false;  // The adopted layer is of a kind that edits what it registers.
  std::shared_ptr<detail::HookTable> table_;
  std::shared_ptr<torch::nn::Module> adopted_;
  std::shared_ptr<const detail::Registered> followed_;  // What that had when last looked at.
};

// A temporary of the statement that reaches into a Hooked's layer. At the end of that statement,
// the wrapper follows what it did to the layer's parameters, buffers and children.
class TENTER_API detail::LayerAccess {
 public:
  LayerAccess() = default;
  LayerAccess(const LayerAccess&) = delete;
  LayerAccess& operator=(const LayerAccess&) = delete;
  ~LayerAccess() {
    if (wrapper != nullptr) const_cast<Hookable*>(wrapper)->follow_adopted();
  }

  // For a call of the layer, which may follow an edit or make one.
  static bool concerns_calls(const Hookable& module) { return module.follows_calls_; }
  void begin_call(Hookable& module);

  // By pointer, or GCC takes the layer for a reference into this temporary.
  LayerAccess* address() { return this; }

  const Hookable* wrapper = nullptr;
};

inline const std::shared_ptr<detail::HookTable>& detail::table_of(const Hookable& module) {
  return module.table_;
}

// The module at a dotted path under `root`, which is itself at "". Throws if there is none, or if
// a hook there could not run.
TENTER_API Hookable& find(torch::nn::Module& root, std::string_view path);

// As module.as<Layer>(), but a converted layer matches too: the result is then the layer inside it.
//
//   if (auto* linear = tenter::as<torch::nn::Linear>(module)) init::zeros_(linear->bias);
//
// Calling that one's forward() would skip the hooks; call `module`.
template <class Layer>
const auto* as(const torch::nn::Module& module) {
  const auto* const wrapper = module.as<Hookable>();
  const auto* const same = module.as<Layer>();
  return same != nullptr || wrapper == nullptr || wrapper->adopted() == nullptr
             ? same
             : wrapper->adopted()->as<Layer>();
}
template <class Layer>
auto* as(torch::nn::Module& module) {
  return const_cast<decltype(module.as<Layer>())>(as<Layer>(std::as_const(module)));
}
// For a shared_ptr, a holder or an element of a container.
template <class Layer, class Pointer>
  requires requires(Pointer&& pointer) { static_cast<const torch::nn::Module&>(*pointer); }
auto* as(Pointer&& pointer) {  // NOLINT(*-missing-std-forward)
  return as<Layer>(*pointer);
}

}  // namespace tenter
