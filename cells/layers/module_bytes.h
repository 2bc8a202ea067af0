#pragma once

#include <torch/nn/module.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tenter::detail {

// A copy of the members of a module and of those under it, to see whether a step changes any.
// Modules of unknown size (see detail/module_size.h) are left out.
class ModuleBytes {
 public:
  explicit ModuleBytes(const torch::nn::Module& root);

  // Null if none has changed.
  const torch::nn::Module* first_changed() const;

 private:
  struct Region {
    const torch::nn::Module* module;
    std::string_view bytes;
  };

  void watch(const torch::nn::Module& module);

  std::vector<std::shared_ptr<torch::nn::Module>> descendants_;
  std::vector<Region> regions_;
  std::string copy_;
};

}  // namespace tenter::detail
