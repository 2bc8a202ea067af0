// Work on weights alone runs once, for real, while the step is recorded. That equals running it at
// every step as long as it writes only to its own temporaries, which this class keeps track of.
#pragma once

#include <ATen/core/Tensor.h>
#include <absl/container/flat_hash_map.h>

#include <span>
#include <vector>

namespace tenter::record {

bool node_has_hooks(torch::autograd::Node& node);
bool has_gradient_hook(const at::Tensor& tensor);

// Whether its memory is not LibTorch's, as after from_blob(), and so may not outlive the step.
bool is_borrowed(const at::Tensor& tensor);

class RealTensors {
 public:
  // Equal for two tensors that hold the same numbers and send their gradients to the same place.
  struct Identity {
    const c10::TensorImpl* origin;
    std::array<int64_t, 5> layout;
    bool requires_grad;

    bool operator==(const Identity&) const = default;
    template <class Hash>
    friend Hash AbslHashValue(Hash hash, const Identity& identity) {
      return Hash::combine(std::move(hash), identity.origin, identity.layout,
                           identity.requires_grad);
    }
  };

  void note_result(const at::Tensor& result, std::span<const at::Tensor* const> inputs,
                   bool is_detached);

  // Whether the step made this tensor's storage.
  bool is_temporary(const at::Tensor& tensor) const;
  // Whether it did, and the graph has not captured it.
  bool is_writable(const at::Tensor& tensor) const;
  void freeze(const at::Tensor& tensor);
  // Whether the step made it as a view of another, which is constant or does not overlap itself.
  bool is_view(const at::Tensor& tensor) const {
    return views_.contains(tensor.unsafeGetTensorImpl());
  }
  // Every tensor on a writable one's storage. None unless all are known, and are plain views.
  std::vector<at::Tensor> all_views_of(const at::Tensor& tensor) const;

  // It holds as long as the matrix and this object live.
  Identity identity_of(const at::Tensor& matrix) const;

  // Such a hook would see the sum of all steps' gradients instead of each.
  bool any_has_gradient_hook() const;

 private:
  // The weak pointers keep an address from being reused, without counting as a view.
  using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  struct Temporary {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    std::vector<WeakTensor> tensors;
    bool frozen = false;
  };
  struct View {
    WeakTensor view, origin;  // The origin is the nearest that the step did not make as a view.
  };

  absl::flat_hash_map<const c10::StorageImpl*, Temporary> temporaries_;
  absl::flat_hash_map<const c10::TensorImpl*, View> views_;
  std::vector<at::Tensor> with_history_;
};

}  // namespace tenter::record
