// The backward hooks of one call, as its graph keeps them.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <tenter/call.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "hooks/hook_table.h"

namespace tenter::detail {

class HookBarrier;

class BackwardRun : public std::enable_shared_from_this<BackwardRun> {
 public:
  using Gradients = std::vector<at::Tensor>;

  // What a gradient in one place has to look like.
  struct Form {
    explicit Form(const at::Tensor& tensor);
    bool operator==(const Form&) const = default;
    std::string describe() const;

    std::vector<int64_t> sizes;
    at::ScalarType dtype;
    at::Device device;
  };
  // One for each of a call's tensors. Empty for those that need no gradient and so pass no gate.
  using Forms = std::vector<std::optional<Form>>;

  // With a barrier, the hooks are traced.
  BackwardRun(const Call& call, HookList hooks, HookBarrier* barrier = nullptr);

  // Each takes and returns the gradients of the tensors that passed its gate.
  Gradients at_outputs(const Gradients& gradients);
  Gradients at_inputs(const Gradients& gradients);

  // The hooks of one role, in order.
  void run(Role role, Call::Tensors& grad_inputs, Call::Tensors& grad_outputs);

  Forms inputs, outputs;

 private:
  void check(const Call::Tensors& left, const Call::Tensors& given, const Forms* forms,
             const char* name) const;

  const std::string name_;
  const uint64_t id_;
  // Weak, because a module that keeps one of its results would otherwise never be freed.
  Hookable* const module_;
  const std::weak_ptr<torch::nn::Module> owner_;
  const bool has_owner_;
  const std::weak_ptr<HookTable> table_;
  const std::vector<std::weak_ptr<HookEntry>> hooks_;
  HookBarrier* const barrier_;

  std::mutex mutex_;
  // Dropped when backward frees the graph, because a hook may hold a tensor of that graph.
  HookList kept_hooks_;
  // By backward pass, which owns them: under create_graph they lead back to this object.
  absl::flat_hash_map<int, std::weak_ptr<Call::Tensors>> grad_outputs_;
};

}  // namespace tenter::detail
