#include "cells/runtime/absent_gradients.h"

#include <ATen/TensorOperators.h>
#include <ATen/record_function.h>
#include <absl/container/flat_hash_set.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>

#include <algorithm>
#include <array>

namespace tenter::runtime {
namespace {

using torch::autograd::variable_list;

std::vector<torch::autograd::Node*> nodes_behind(const Scanned& step, uint64_t first_node) {
  std::vector<torch::autograd::Node*> nodes;
  absl::flat_hash_set<const torch::autograd::Node*> seen;
  const auto add = [&](torch::autograd::Node* node) {
    // Each thread numbers its own nodes, and a parameter's has the highest number there is.
    if (node != nullptr && node->thread_id() == at::RecordFunction::currentThreadId() &&
        node->sequence_nr() >= first_node && node->num_outputs() > 0 && seen.insert(node).second) {
      nodes.push_back(node);
    }
  };
  for (const at::Tensor& tensor : step.outputs) add(tensor.grad_fn().get());
  for (const at::Tensor& tensor : step.state) add(tensor.grad_fn().get());
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const torch::autograd::Edge& edge : nodes[i]->next_edges()) add(edge.function.get());
  }
  return nodes;
}

// The common ones whose derivative is finite wherever their values are. Leaving them out saves
// time.
bool is_never_singular(const torch::autograd::Node& node) {
  constexpr std::array kNames{"Add",     "Addmm", "Cat",   "Mm",  "Mul", "Neg",  "Relu", "Rsub",
                              "Sigmoid", "Slice", "Split", "Sub", "T",   "Tanh", "View", "Where"};
  const std::string name = node.name();
  return std::ranges::find(kNames, name.substr(0, name.find("Backward"))) != kNames.end();
}

// Zeroes the NaNs of each outgoing gradient where `is_absent(outgoing, incoming)` says, if defined.
void zero_nans_after(torch::autograd::Node& node, auto is_absent) {
  node.add_post_hook(std::make_unique<torch::autograd::utils::LambdaPostHook>(
      [is_absent](variable_list outgoing, const variable_list& incoming) {
        for (at::Tensor& gradient : outgoing) {
          if (!gradient.defined() || gradient.layout() != at::kStrided) continue;
          const at::Tensor absent = is_absent(gradient, incoming);
          if (absent.defined()) gradient = gradient.masked_fill(absent & gradient.isnan(), 0);
        }
        return outgoing;
      }));
}

// Number by number where the shapes allow it, and else row by row.
at::Tensor where_zero_came(const at::Tensor& outgoing, const variable_list& incoming) {
  if (incoming.size() != 1 || !incoming[0].defined() || incoming[0].device() != outgoing.device()) {
    return {};
  }
  const at::Tensor& came = incoming[0];
  if (came.sizes() == outgoing.sizes()) return came.eq(0);
  if (came.numel() == 0 || came.dim() == 0 || outgoing.dim() == 0 ||
      came.size(0) != outgoing.size(0)) {
    return {};
  }
  std::vector<int64_t> shape(outgoing.dim(), 1);
  shape[0] = outgoing.size(0);
  return came.eq(0).reshape({shape[0], -1}).all(1).view(shape);
}

}  // namespace

void StepHistory::keep_zero_gradients_zero(const Scanned& step, bool has_empty_rows) const {
  for (torch::autograd::Node* node : nodes_behind(step, first_node_)) {
    if (has_empty_rows || !is_never_singular(*node)) zero_nans_after(*node, where_zero_came);
  }
}

void StepHistory::drop_nan_gradients(const Scanned& step) const {
  for (torch::autograd::Node* node : nodes_behind(step, first_node_)) {
    zero_nans_after(*node, [](const at::Tensor& outgoing, const variable_list& /*incoming*/) {
      return outgoing.new_ones({}, at::kBool);
    });
  }
}

}  // namespace tenter::runtime
