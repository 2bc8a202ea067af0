// Finds a lambda that has captured a part of the model which is being cloned.
//
// C++ gives no way into a closure, so the copy of such a hook would go on using the original's
// part. What gives it away is that each copy of the closure is one more owner of that part.
#pragma once

#include <tenter/hookable.h>

#include <utility>
#include <vector>

#include "hooks/hook_entry.h"

namespace tenter::detail {

class Captures {
 public:
  // Make it before any hook is copied. `modules` pairs each copy with its source.
  Captures(std::vector<at::Tensor> tensors,
           const std::vector<std::pair<torch::nn::Module*, const torch::nn::Module*>>& modules);

  // `hook` is about to be copied as C++ copies it.
  void note_copy(const Hookable& owner, HookEntry& hook);
  // Throws if one of those hooks holds one of the tensors or modules.
  void refuse_any() const;

 private:
  // The parts are numbered, tensors first.
  int64_t owners_of(size_t part) const;
  bool holds(HookEntry& hook, size_t part) const;
  std::string describe(size_t part) const;

  std::vector<at::Tensor> tensors_;
  std::vector<const torch::nn::Module*> modules_;
  std::vector<int64_t> owners_before_;
  std::vector<std::pair<const Hookable*, std::shared_ptr<HookEntry>>> hooks_;
};

}  // namespace tenter::detail
