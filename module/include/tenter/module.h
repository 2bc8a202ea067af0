// The base class of a hookable module. Write compute(); callers use forward() or a holder.
//
//   struct ScaleImpl : tenter::Module<torch::Tensor(const torch::Tensor&, double)> {
//    protected:
//     torch::Tensor compute(const torch::Tensor& x, double by) override { return x * by; }
//   };
//   TORCH_MODULE(Scale);
//
// Any signature works; flatten.h says which tensors hooks see. Without hooks, forward() is a flag
// test and a virtual call. An exception from the body or a hook reaches the caller, after the
// always_call hooks have run. Override rebuild() to make clone() work.
#pragma once

#include <tenter/detail/dispatch.h>
#include <tenter/hookable.h>
#include <tenter/substitute.h>
#include <torch/nn/pimpl.h>

#include <utility>
#include <vector>

namespace tenter {

template <class Signature>
class Module {
  static_assert(std::is_function_v<Signature> && !std::is_function_v<Signature>,
                "tenter::Module takes a plain signature, such as Tensor(const Tensor&).");
};

template <class Result, class... Args>
class Module<Result(Args...)> : public Hookable {
 public:
  using ForwardOwner = Module;
  using Hookable::Hookable;

  // Virtual only to be final: a subclass that declared its own would skip the hooks. With the
  // pragma, GCC also stops one of another signature in a class that no holder or parent ever sees.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Woverloaded-virtual"
  virtual Result forward(Args... args) final {  // Yours would skip the hooks. Name it compute().
    const auto body = [this](auto&&... held) -> Result {
      return compute(std::forward<decltype(held)>(held)...);
    };
    return detail::dispatch<Result>(*this, body, std::forward<Args>(args)...);
  }
#pragma GCC diagnostic pop

  // Knows the signature, so unlike Hookable's it takes anything that can be called with it.
  template <class Body>
  Substitution substitute(Body compiled, SubstituteOptions options = {}) {
    if constexpr (std::is_invocable_r_v<Result, Body&, detail::BodyParameter<Args>...>) {
      return detail::install_as<Result, Args...>(*this, std::move(compiled), options);
    } else {
      return Hookable::substitute(std::move(compiled), options);
    }
  }

 protected:
  virtual Result compute(Args... args) = 0;

 private:
  std::vector<const std::type_info*> body_types() const override {
    return {&typeid(detail::CompiledBody<Result, Args...>)};
  }
  bool has_user_members() const override { return true; }
};

}  // namespace tenter
