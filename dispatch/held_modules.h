// Finds the modules that a module's members hold, also inside a std::vector or an AnyModule.
//
// C++ cannot list members, so those two are known by their layout. A vector counts only if each of
// its elements is a holder, a named holder, an AnyModule or such a vector. That covers LibTorch's
// Sequential, ModuleList and ModuleDict. A word that may be no pointer is followed by the kernel,
// which reports a bad address instead of crashing.
#pragma once

#include <absl/container/flat_hash_set.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace tenter::detail {

// What a holder of one of these modules may contain.
using ModuleAddresses = absl::flat_hash_set<uintptr_t>;
ModuleAddresses addresses_of(std::span<const std::shared_ptr<const torch::nn::Module>> modules);

class HeldModules {
 public:
  HeldModules(std::span<const std::string_view> members, const ModuleAddresses& known);

  bool contains(const torch::nn::Module& module) const;

  // The words outside the members that lead to those modules. Each may be read for as long as the
  // members and the words before it are unchanged.
  const std::vector<std::string_view>& pointers() const { return pointers_; }

 private:
  using Words = std::span<const uintptr_t>;

  // Each returns whether the words are such a thing, and notes what it leads to only if so.
  bool follow_any_module(uintptr_t word);
  bool follow_vector(Words words, int depth);
  bool follow_elements(uintptr_t begin, size_t size, size_t stride, int depth);

  const ModuleAddresses& known_;
  std::vector<uintptr_t> found_;
  ModuleAddresses held_;
  std::vector<std::string_view> pointers_;
};

}  // namespace tenter::detail
