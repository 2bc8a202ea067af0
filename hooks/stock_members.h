// What torch::nn::Module keeps private. Its public getters copy whole dicts, and none reorders one.
#pragma once

#include <torch/nn/cloneable.h>

#include <algorithm>
#include <string>
#include <unordered_set>
#include <vector>

namespace tenter::detail {
struct StockMembersTag;
using StockMembers = torch::nn::Cloneable<StockMembersTag>;
}  // namespace tenter::detail

// Every Cloneable is a friend of Module. Unlike the getters, these dicts show undefined tensors.
template <>
class torch::nn::Cloneable<tenter::detail::StockMembersTag> {
 public:
  static auto& parameters(auto& module) { return module.parameters_; }
  static auto& buffers(auto& module) { return module.buffers_; }
  static auto& children(auto& module) { return module.children_; }
  static bool& is_training(torch::nn::Module& module) { return module.is_training_; }
  // Assigns a clone of `source`, if that is a Cloneable.
  static void assign_clone(torch::nn::Module& module, const torch::nn::Module& source) {
    module.clone_(const_cast<torch::nn::Module&>(source), std::nullopt);
  }
};

namespace tenter::detail {

using TensorDict = torch::OrderedDict<std::string, at::Tensor>;
using ModuleDict = torch::OrderedDict<std::string, std::shared_ptr<torch::nn::Module>>;

// All that a module has registered, at one moment.
struct Registered {
  explicit Registered(const torch::nn::Module& module)
      : parameters(StockMembers::parameters(module)),
        buffers(StockMembers::buffers(module)),
        children(StockMembers::children(module)) {}

  TensorDict parameters, buffers;
  ModuleDict children;
};

// Puts the items that `keys` names in that order. The others stay where they are.
template <class Value>
void reorder(torch::OrderedDict<std::string, Value>& dict, std::vector<std::string> keys) {
  std::unordered_set<std::string> named;
  std::erase_if(keys,
                [&](const auto& key) { return !dict.contains(key) || !named.insert(key).second; });
  std::vector<std::string> order = dict.keys();
  auto next = keys.begin();
  for (std::string& key : order) {
    if (named.contains(key)) key = *next++;
  }
  if (order == dict.keys()) return;
  torch::OrderedDict<std::string, Value> sorted(dict.key_description());
  for (const std::string& key : order) sorted.insert(key, dict[key]);
  dict = std::move(sorted);
}

}  // namespace tenter::detail
