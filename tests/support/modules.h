#pragma once

#include <tenter/module.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace tenter::testing {

// A module whose body is a lambda.
template <class Signature>
class Lambda;

template <class Result, class... Args>
class Lambda<Result(Args...)> : public Module<Result(Args...)> {
 public:
  explicit Lambda(std::function<Result(Args...)> body) : body_(std::move(body)) {}

 protected:
  Result compute(Args... args) override { return body_(std::forward<Args>(args)...); }

 private:
  std::function<Result(Args...)> body_;
};

struct DoublerImpl : Module<torch::Tensor(const torch::Tensor&)> {
 protected:
  torch::Tensor compute(const torch::Tensor& x) override { return x * 2; }
};
TORCH_MODULE(Doubler);

// x * weight, with a weight of 2.
struct ScalerImpl : Module<torch::Tensor(const torch::Tensor&)> {
  torch::Tensor weight = register_parameter("weight", torch::tensor(2.0));

 protected:
  torch::Tensor compute(const torch::Tensor& x) override { return x * weight; }
  std::shared_ptr<Hookable> rebuild() const override { return std::make_shared<ScalerImpl>(); }
};
TORCH_MODULE(Scaler);

// Two Scalers in a row.
struct PairImpl : Module<torch::Tensor(const torch::Tensor&)> {
  Scaler first = register_module("first", Scaler());
  Scaler second = register_module("second", Scaler());

 protected:
  torch::Tensor compute(const torch::Tensor& x) override { return second(first(x)); }
  std::shared_ptr<Hookable> rebuild() const override { return std::make_shared<PairImpl>(); }
};
TORCH_MODULE_IMPL(ScalerPair, PairImpl);

inline double number(const torch::Tensor& tensor) { return tensor.item<double>(); }

inline torch::Tensor leaf(double value) { return torch::tensor(value, torch::requires_grad()); }

template <class M>
std::shared_ptr<M> clone_of(const M& module) {
  return std::dynamic_pointer_cast<M>(module.clone());
}

// Records the order of events.
struct Log {
  Hook hook(std::string name) {
    return [this, name = std::move(name)](Call& /*call*/) { add(name); };
  }
  BackwardHook backward_hook(std::string name) {
    return [this, name = std::move(name)](BackwardCall& /*call*/) { add(name); };
  }
  void add(const std::string& event) { text += (text.empty() ? "" : " ") + event; }
  std::string take() { return std::exchange(text, {}); }

  std::string text;
};

}  // namespace tenter::testing
