// An element of tenter's containers: any module, with a way to call it.
//
//   for (const tenter::nn::AnyLayer& layer : *list) x = layer(x);
//   list[0]->as<tenter::nn::Linear>()->weight;
//
// It stands in for both a torch::nn::AnyModule and a std::shared_ptr<torch::nn::Module>. A call
// from tensor to tensor goes through one function pointer; any other goes through an AnyModule.
#pragma once

#include <tenter/detail/hidden_forward.h>
#include <tenter/detail/module_size.h>
#include <tenter/export.h>
#include <torch/nn/modules/container/any.h>

#include <concepts>
#include <memory>
#include <utility>

namespace tenter::nn {

class TENTER_API AnyLayer {
 public:
  template <std::derived_from<torch::nn::Module> M>
  AnyLayer(std::shared_ptr<M> module) : module_(module), typed_(module.get()) {
    [[maybe_unused]] const detail::RefuseHiddenForward<M> checked;
    TORCH_CHECK(module, "tenter: expected a module for a container, but got a null pointer.");
    detail::note_module_size<M>();
    same_type_ = [](const std::shared_ptr<torch::nn::Module>& other) {
      return AnyLayer(std::dynamic_pointer_cast<M>(other));
    };
    using Callee = typename CalleeOf<M>::type;
    if constexpr (requires(Callee& callee, const at::Tensor& x) {
                    { callee.forward(x) } -> std::same_as<at::Tensor>;
                  }) {
      on_tensor_ = [](void* typed, const at::Tensor& x) {
        return static_cast<Callee*>(static_cast<M*>(typed))->forward(x);
      };
    }
    if constexpr (requires { requires decltype(fits_any_module(&M::forward))::value; }) {
      any_ = std::make_shared<torch::nn::AnyModule>(std::move(module));
    }
  }
  template <class M>
  AnyLayer(const torch::nn::ModuleHolder<M>& holder) : AnyLayer(holder.ptr()) {}
  template <class M>
    requires std::derived_from<std::remove_cvref_t<M>, torch::nn::Module>
  AnyLayer(M&& module)  // NOLINT(bugprone-forwarding-reference-overload)
      : AnyLayer(std::make_shared<std::remove_cvref_t<M>>(std::forward<M>(module))) {}
  AnyLayer(torch::nn::AnyModule module);

  at::Tensor operator()(const at::Tensor& x) const {
    return on_tensor_ != nullptr ? on_tensor_(typed_, x) : any_module().forward(x);
  }

  template <class Result = at::Tensor, class... Inputs>
  Result forward(const Inputs&... inputs) const {
    if constexpr (std::is_same_v<Result(Inputs...), at::Tensor(at::Tensor)>) {
      return (*this)(inputs...);
    } else {
      return any_forward(inputs...).template get<Result>();
    }
  }

  template <class... Inputs>
  torch::nn::AnyValue any_forward(const Inputs&... inputs) const {
    return any_module().any_forward(inputs...);
  }
  torch::nn::AnyValue any_forward(const at::Tensor& x) const;
  torch::nn::AnyValue any_forward(torch::nn::AnyValue input) const;

  bool maps_tensor_to_tensor() const { return on_tensor_ != nullptr; }

  // Throws unless the module has one forward() that an AnyModule can call.
  torch::nn::AnyModule& any_module() const;
  const std::shared_ptr<torch::nn::Module>& ptr() const { return module_; }
  operator std::shared_ptr<torch::nn::Module>() const { return module_; }
  torch::nn::Module* operator->() const { return module_.get(); }
  torch::nn::Module& operator*() const { return *module_; }

  AnyLayer clone(const std::optional<at::Device>& device = std::nullopt) const;

 private:
  // The class with the overloads for default arguments: see detail/holder.h.
  template <class M>
  struct CalleeOf : std::type_identity<M> {};
  template <class M>
    requires requires { typename M::Complete; }
  struct CalleeOf<M> : std::type_identity<typename M::Complete> {};

  template <class Class, class Result, class... Args>
  static auto fits_any_module(Result (Class::*)(Args...))
      -> std::bool_constant<std::is_copy_constructible_v<Result> &&
                            torch::detail::check_not_lvalue_references<Args...>()>;

  std::shared_ptr<torch::nn::Module> module_;
  void* typed_ = nullptr;
  at::Tensor (*on_tensor_)(void* typed, const at::Tensor& x) = nullptr;
  AnyLayer (*same_type_)(const std::shared_ptr<torch::nn::Module>& other) = nullptr;
  std::shared_ptr<torch::nn::AnyModule> any_;
};

}  // namespace tenter::nn
