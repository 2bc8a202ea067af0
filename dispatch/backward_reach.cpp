#include "dispatch/backward_reach.h"

#include <absl/container/flat_hash_set.h>
#include <torch/csrc/autograd/function.h>

namespace tenter::detail {
namespace {

torch::autograd::Edge edge_of(const at::Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad() ? torch::autograd::impl::gradient_edge(tensor)
                                                    : torch::autograd::Edge();
}

}  // namespace

BackwardReach::BackwardReach(const std::vector<at::Tensor>& targets) {
  for (const at::Tensor& target : targets) edges_.push_back(edge_of(target));
}

std::vector<bool> BackwardReach::from(const std::vector<at::Tensor>& results) const {
  absl::flat_hash_set<const torch::autograd::Node*> closed;
  for (const auto& edge : edges_) closed.insert(edge.function.get());
  absl::flat_hash_set<std::pair<const torch::autograd::Node*, uint32_t>> followed;
  std::vector<torch::autograd::Edge> pending;
  pending.reserve(results.size());
  for (const at::Tensor& result : results) pending.push_back(edge_of(result));
  while (!pending.empty()) {
    const torch::autograd::Edge edge = std::move(pending.back());
    pending.pop_back();
    if (!edge.is_valid()) continue;
    followed.emplace(edge.function.get(), edge.input_nr);
    if (!closed.insert(edge.function.get()).second) continue;
    const auto& next = edge.function->next_edges();
    pending.insert(pending.end(), next.begin(), next.end());
  }
  std::vector<bool> reached;
  reached.reserve(edges_.size());
  for (const auto& edge : edges_)
    reached.push_back(followed.contains({edge.function.get(), edge.input_nr}));
  return reached;
}

}  // namespace tenter::detail
