// What the library's own code may do to a Hookable, and its users may not.
#pragma once

#include <tenter/hookable.h>

namespace tenter::detail {

struct Access {
  static uint8_t own_flags(const Hookable& module) { return module.own_flags(); }
  static auto body_types(const Hookable& module) { return module.body_types(); }
  static bool has_user_members(const Hookable& module) { return module.has_user_members(); }
  static std::string_view option_bytes(const Hookable& module) { return module.option_bytes(); }
  static void copy_settings(Hookable& to, const Hookable& from,
                            const std::optional<at::Device>& device) {
    to.copy_settings_from(from, device);
  }
  static std::string kind_of(const torch::nn::Module& module) {
    const auto* const hookable = module.as<Hookable>();
    return hookable != nullptr ? hookable->kind() : module.name();
  }
  static void follow_adopted(Hookable& module) { module.follow_adopted(); }
  static void follow_adopted_late(Hookable& module) { module.follow_adopted_late(); }
  static at::Tensor* parameter_member(Hookable& module, const std::string& name) {
    return module.parameter_member(name);
  }
};

// The layer inside a Hooked, or else `module` itself.
inline const torch::nn::Module& body_of(const torch::nn::Module& module) {
  const auto* const hookable = module.as<Hookable>();
  return *(hookable != nullptr && hookable->adopted() != nullptr ? hookable->adopted() : &module);
}
inline torch::nn::Module& body_of(torch::nn::Module& module) {
  return const_cast<torch::nn::Module&>(body_of(std::as_const(module)));
}

// Every walk of a model does this first, for edits that were made through a kept reference to a
// Hooked's layer.
void follow_adopted(const torch::nn::Module& module);
// The same without the warning, where nobody can have missed the edit.
void follow_adopted_in_time(const torch::nn::Module& module);

// A child that a tool has added, so that a rebuilt module lacks it.
class Attachment : public torch::nn::Module {
 public:
  using torch::nn::Module::Module;

  // Gives `copy` the same structure. The caller then fills it with values.
  virtual void repeat_on(Hookable& copy) const = 0;
};

}  // namespace tenter::detail
