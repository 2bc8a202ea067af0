// Keeps what chosen modules return, and the gradients of that, for as long as it lives.
//
//   tenter::Capture capture(*model, {"features.*", "fc"}, {.gradients = true});
//   model(x).sum().backward();
//   capture.output("fc");
//   capture.gradient("features.3");
//
// The tensors are copies without history, so a later in-place operation does not reach them. A
// module that several paths lead to is hooked once. A thread sees only the calls that it made.
// Inside a recurrent cell, the values are extra outputs of the kernel, so the cell stays fused.
#pragma once

#include <tenter/export.h>
#include <tenter/hookable.h>

#include <memory>
#include <string>
#include <vector>

namespace tenter {

struct TENTER_API CaptureOptions {
  bool inputs = false;
  bool gradients = false;
  // Keep the calls of every thread, each for that thread to read, and not just those of the one
  // that makes the Capture.
  bool all_threads = false;
};

// Laid out as in Call and BackwardCall.
struct TENTER_API CapturedCall {
  std::vector<at::Tensor> inputs;
  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> grad_outputs;  // From the latest backward pass. Empty before the first.
};

class TENTER_API Capture {
 public:
  // Each pattern is a path, or has the shell's wildcards: * (which also matches dots), ? and [...].
  // Throws if one matches no tenter module.
  Capture(torch::nn::Module& root, const std::vector<std::string>& patterns,
          CaptureOptions options = {});

  // The paths that matched, parents first.
  const std::vector<std::string>& paths() const { return paths_; }

  // In the order in which they returned.
  std::vector<CapturedCall> calls(const std::string& path) const;

  // The first output and its gradient. These throw unless there was exactly one call.
  at::Tensor output(const std::string& path) const;
  at::Tensor gradient(const std::string& path) const;

  // The first output of every call, as one [steps, batch, ...] tensor, and its gradient. These
  // throw unless the calls were one for each step of one sequence, or were made outside any
  // sequence. The steps are in the order of the input, and the padding and absent gradients are
  // zeros.
  at::Tensor steps(const std::string& path) const;
  at::Tensor step_gradients(const std::string& path) const;

  // Forgets this thread's calls.
  void clear();

 private:
  class Store;

  CapturedCall only_call(const std::string& path) const;

  std::shared_ptr<Store> store_;
  std::vector<std::string> paths_;
  std::vector<ScopedHook> hooks_;
};

}  // namespace tenter
