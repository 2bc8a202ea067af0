// Work on weights alone runs once, for real, while the step is recorded. That equals running it at
// every step as long as it writes only to its own temporaries, which this class keeps track of.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

namespace tenter::record {

bool has_gradient_hook(const at::Tensor& tensor);

class RealTensors {
 public:
  void note_result(const at::Tensor& result, std::span<const at::Tensor> inputs);

  // Whether the step made this tensor's storage, and the graph has not captured it.
  bool is_writable(const at::Tensor& tensor) const;
  void freeze(const at::Tensor& tensor);

  // Such a hook would see the sum of all steps' gradients instead of each.
  bool any_has_gradient_hook() const;

 private:
  // Weak, to keep an address from being reused without counting as a view.
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> writable_;
  std::vector<at::Tensor> with_history_;
};

}  // namespace tenter::record
