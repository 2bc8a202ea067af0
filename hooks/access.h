// What the library's own code may do to a Hookable, and its users may not.
#pragma once

#include <tenter/hookable.h>

namespace tenter::detail {

struct Access {
  static uint8_t call_flags(const Hookable& module) { return module.call_flags(); }
  static uint8_t own_flags(const Hookable& module) { return module.own_flags(); }
  static auto body_types(const Hookable& module) { return module.body_types(); }
  static bool has_user_members(const Hookable& module) { return module.has_user_members(); }
  static void copy_options(Hookable& to, const Hookable& from) { to.copy_options_from(from); }
  static auto& parameters(Hookable& module) { return module.parameters_; }
  static at::Tensor* parameter_member(Hookable& module, const std::string& name) {
    return module.parameter_member(name);
  }
};

// A child that a tool has added, so that a rebuilt module lacks it.
class Attachment : public torch::nn::Module {
 public:
  using torch::nn::Module::Module;

  // Gives `copy` the same structure. The caller then fills it with values.
  virtual void repeat_on(Hookable& copy) const = 0;
};

}  // namespace tenter::detail
