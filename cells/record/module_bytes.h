#pragma once

#include <torch/nn/module.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace tenter::record {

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
    std::span<const std::byte> bytes;
  };

  void watch(const torch::nn::Module& module);

  std::vector<std::shared_ptr<torch::nn::Module>> descendants_;
  std::vector<Region> regions_;
  std::vector<std::byte> copy_;
};

}  // namespace tenter::record
