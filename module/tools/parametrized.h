// The child "parametrizations" of a parametrized module, laid out as in Python.
#pragma once

#include <tenter/parametrize.h>

#include <atomic>
#include <mutex>
#include <thread>

#include "hooks/access.h"

namespace tenter::detail {

// The originals of one parameter, and its parametrizations as children "0", "1" and so on.
class ParametrizationList final : public torch::nn::Module {
 public:
  // The last original is `parameter` itself, so optimizers that hold it keep working.
  ParametrizationList(const at::Tensor& parameter, std::vector<at::Tensor> originals);

  void push_back(const std::shared_ptr<Parametrization>& parametrization);
  at::Tensor value();

  std::vector<std::shared_ptr<Parametrization>> steps;
};

class Parametrizations final : public Attachment {
 public:
  static constexpr const char* kKey = "parametrizations";

  Parametrizations();
  Parametrizations(const Parametrizations&) = delete;
  Parametrizations& operator=(const Parametrizations&) = delete;
  ~Parametrizations() override;

  // Null if the module has none.
  static std::shared_ptr<Parametrizations> of(const torch::nn::Module& module);
  static std::vector<std::pair<Hookable*, std::shared_ptr<Parametrizations>>> all_under(
      torch::nn::Module& root);

  std::shared_ptr<ParametrizationList> list(const std::string& name) const;
  void repeat_on(Hookable& copy) const override;

  // Held by the thread whose values are in the module's members.
  std::mutex mutex;
  std::atomic<std::thread::id> holder;
  bool computed_with_grad = false;
};

}  // namespace tenter::detail
