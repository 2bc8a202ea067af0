// The child "parametrizations" of a parametrized module, laid out as in Python.
#pragma once

#include <tenter/parametrize.h>

#include <map>

#include "hooks/access.h"
#include "hooks/named_types.h"
#include "module/tools/value_cache.h"

namespace tenter::detail {

using Steps = std::vector<std::shared_ptr<Parametrization>>;

// The originals of one parameter, and its parametrizations as children "0", "1" and so on.
class ParametrizationList final : public torch::nn::Module {
 public:
  // The last original is `parameter` itself, so optimizers that hold it keep working.
  ParametrizationList(const at::Tensor& parameter, std::vector<at::Tensor> originals);

  void push_back(const std::shared_ptr<Parametrization>& parametrization);
  at::Tensor value();

  const std::vector<int64_t> sizes;  // Of the value.
  Steps steps;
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

  struct Found {
    Hookable* module;
    std::shared_ptr<Parametrizations> parametrizations;
    size_t depth;
  };
  static std::vector<Found> all_under(torch::nn::Module& root);

  std::shared_ptr<ParametrizationList> list(const std::string& name) const;
  void repeat_on(Hookable& copy) const override;

  ValueCache cache;
};

// The module's own, by parameter.
std::map<std::string, Steps> parametrizations_of(const torch::nn::Module& module);

// Whether the module's calls compute the values under it.
bool has_scope(const Hookable& module);
// Makes that so exactly if there are any.
void update_scope(torch::nn::Module& module);

struct ParametrizedTensors {
  StateDict tensors;          // On the meta device.
  std::string last_original;  // The key of the one that the parameter itself becomes.
};
// What would take the parameter's place in the module's state dict. Prepares `steps`, and leaves
// the module as it is.
ParametrizedTensors tensors_if_parametrized(Hookable& module, const std::string& name,
                                            const Steps& steps);

NamedTypes<std::shared_ptr<Parametrization> (*)()>& parametrization_types();

}  // namespace tenter::detail
