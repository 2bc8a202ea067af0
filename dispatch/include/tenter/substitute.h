// Runs compiled code in place of a module's body, whenever that skips no hook.
//
//   auto installed = tenter::find(*model, "encoder").substitute(
//       [&](const torch::Tensor& x) { return compiled(x); });
//
// The compiled body must compute what the original does. Hooks on the module itself run around it.
// The original runs while there is a hook inside or a global one, or while a mode or a member is
// not what it was; after that the compiled body is back. After to(), a load, an edit of children, a
// parametrization or a write to a weight that the body may have copied, the original runs for good.
// So it does in grad mode if the body turns out to have no backward pass. A copy of the module has
// no substitute.
#pragma once

#include <tenter/detail/hooked_call.h>
#include <tenter/export.h>

#include <memory>
#include <string>
#include <utility>

namespace tenter {

// Keeps a substitute installed. Calls that are under way when it ends finish with the compiled
// body.
class [[nodiscard]] TENTER_API Substitution {
 public:
  Substitution() = default;

  void remove() { *this = {}; }

  // Why the original would run now. Empty if nothing stands in the way.
  std::string reason() const;

 private:
  friend class detail::Substitute;

  ScopedHook entry_;
  std::weak_ptr<detail::Substitute> substitute_;
};

namespace detail {

TENTER_API Substitution install(Hookable& module, std::shared_ptr<const void> body,
                                const std::type_info& body_type, SubstituteOptions options);

template <class Result, class... Args, class Body>
Substitution install_as(Hookable& module, Body body, SubstituteOptions options) {
  using Compiled = CompiledBody<Result, Args...>;
  const auto compiled = std::make_shared<const Compiled>(std::move(body));
  TORCH_CHECK(*compiled, "tenter: expected a callable substitute, but got an empty function.");
  return install(module, compiled, typeid(Compiled), options);
}

template <class Result, class... Args>
Substitution install_deduced(Hookable& module, std::function<Result(Args...)> body,
                             SubstituteOptions options) {
  return install_as<Result, Args...>(module, std::move(body), options);
}

}  // namespace detail

template <class Body>
Substitution Hookable::substitute(Body compiled, SubstituteOptions options) {
  static_assert(
      requires { std::function(compiled); },
      "A substitute takes the module's arguments. Spell their types out, instead of `auto`.");
  return detail::install_deduced(*this, std::function(std::move(compiled)), options);
}

}  // namespace tenter
