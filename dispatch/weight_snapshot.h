// Notices a write to a module's parameters or buffers.
//
// Most writes count in a tensor's version. LibTorch's SGD writes through data(), which does not, so
// a parameter that may have taken such a step, because it got a gradient, is compared by value.
// A tensor from inference mode has no version. It is given one, or else compared at every look.
#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace tenter::detail {

// An inference tensor counts nothing.
inline int64_t version_of(const at::Tensor& tensor) {
  return tensor.defined() && !tensor.is_inference() ? tensor._version() : 0;
}

class WeightSnapshot {
 public:
  WeightSnapshot(const std::vector<at::Tensor>& parameters, const std::vector<at::Tensor>& buffers);
  WeightSnapshot(const WeightSnapshot&) = delete;
  WeightSnapshot& operator=(const WeightSnapshot&) = delete;
  ~WeightSnapshot();

  // Safe from any thread. Reads all of a parameter only once after each backward pass.
  bool was_written();
  // Writes to these no longer matter.
  void forget(const std::vector<at::Tensor>& tensors);

 private:
  struct Parameter {
    bool has_other_values();
    void pick_witnesses();

    at::Tensor tensor;
    size_t hash;
    std::optional<unsigned> hook;  // Sets the flag. Only a tensor that needs a gradient takes one.
    std::shared_ptr<std::atomic<bool>> got_gradient = std::make_shared<std::atomic<bool>>(false);
    bool is_known = false;  // It has been looked at before.
    bool is_forgotten = false;
    const void* gradient = nullptr;
    // While a gradient stays, a step may come at any time. It would move one of these elements: the
    // one with the largest gradient, or the largest. Each is a view of it, and a copy.
    std::vector<std::pair<at::Tensor, at::Tensor>> witnesses;
  };

  std::mutex mutex_;
  std::vector<std::pair<at::Tensor, int64_t>> versions_;
  std::vector<std::pair<at::Tensor, size_t>> uncounted_;  // With the hash of their values.
  std::vector<Parameter> parameters_;
};

}  // namespace tenter::detail
