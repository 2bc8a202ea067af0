#include "hooks/tied_weights.h"

#include "hooks/access.h"
#include "hooks/hook_table.h"

namespace tenter::detail {
namespace {

void move_between(TensorDict& from, TensorDict& to, const std::string& name,
                  const at::Tensor& tensor) {
  if (from.contains(name)) from.erase(name);
  (to.contains(name) ? to[name] : to.insert(name, tensor)) = tensor;
}

// The layer inside a Hooked keeps its entry, which its own clone() expects.
void give_to_body(Hookable& module, const std::string& name, const at::Tensor& tensor) {
  *Access::parameter_member(module, name) = tensor;
  if (at::Tensor* entry = StockMembers::parameters(body_of(module)).find(name)) *entry = tensor;
  follow_adopted_in_time(module);
}

}  // namespace

const TensorDict& tied_weights(const torch::nn::Module& module) {
  static const auto* const none = new TensorDict;
  const auto* const hookable = module.as<Hookable>();
  return hookable != nullptr ? table_of(*hookable)->tied_weights : *none;
}

void borrow_parameter(Hookable& module, const std::string& name, const at::Tensor& tensor) {
  const Changing changing(module, Change::kTie);
  give_to_body(module, name, tensor);
  move_between(StockMembers::parameters(module), table_of(module)->tied_weights, name, tensor);
}

void own_parameter(Hookable& module, const std::string& name, const at::Tensor& tensor) {
  const Changing changing(module, Change::kTie);
  give_to_body(module, name, tensor);
  move_between(table_of(module)->tied_weights, StockMembers::parameters(module), name, tensor);
}

}  // namespace tenter::detail
