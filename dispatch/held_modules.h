// The modules that a module holds, as opposed to those that it has registered.
#pragma once

#include <absl/container/flat_hash_set.h>
#include <torch/nn/module.h>

#include <vector>

namespace tenter::detail {

// What one of LibTorch's containers or Transformers keeps behind a pointer, in order.
std::vector<const torch::nn::Module*> listed_modules(const torch::nn::Module& module);

// Those, and the ones whose address stands in the module's own members.
class HeldModules {
 public:
  // For a Hooked, those of its layer.
  explicit HeldModules(const torch::nn::Module& module);

  bool contains(const torch::nn::Module& module) const {
    return addresses_.contains(&module) || addresses_.contains(dynamic_cast<const void*>(&module));
  }

 private:
  absl::flat_hash_set<const void*> addresses_;
};

}  // namespace tenter::detail
