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

// Records the order of events.
struct Log {
  Hook hook(std::string name) {
    return [this, name = std::move(name)](Call& /*call*/) { add(name); };
  }
  void add(const std::string& event) { text += (text.empty() ? "" : " ") + event; }
  std::string take() { return std::exchange(text, {}); }

  std::string text;
};

}  // namespace tenter::testing
