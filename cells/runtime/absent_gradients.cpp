#include "cells/runtime/absent_gradients.h"

#include <ATen/TensorOperators.h>
#include <absl/container/flat_hash_set.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>

#include <algorithm>
#include <array>

#include "cells/record/custom_functions.h"
#include "cells/runtime/padding_filter.h"

namespace tenter::runtime {
namespace {

using torch::autograd::variable_list;

std::vector<torch::autograd::Node*> nodes_of(const Scanned& step, uint64_t first_node) {
  return record::nodes_behind({step.outputs, step.state}, first_node);
}

// The common ones whose derivative is finite wherever their values are. Leaving them out saves
// time.
bool is_never_singular(const torch::autograd::Node& node) {
  constexpr std::array kNames{"Add",     "Addmm", "Cat",   "Mm",  "Mul", "Neg",  "Relu", "Rsub",
                              "Sigmoid", "Slice", "Split", "Sub", "T",   "Tanh", "View", "Where"};
  const std::string name = node.name();
  return std::ranges::find(kNames, name.substr(0, name.find("Backward"))) != kNames.end();
}

// Whether each gradient that leaves it belongs to the one that comes in the same place. The nodes
// of backward hooks are called so in C++ and in Python.
bool goes_place_by_place(const torch::autograd::Node& node) {
  return node.num_inputs() == node.num_outputs() &&
         (node.num_inputs() == 1 || node.name().find("BackwardHook") != std::string::npos);
}

// Replaces each outgoing gradient by `change(place, outgoing, came)`, where `came` is the incoming
// gradient that it belongs to, if that is known and on the same device.
void change_gradients_after(torch::autograd::Node& node, auto change) {
  node.add_post_hook(std::make_unique<torch::autograd::utils::LambdaPostHook>(
      [change, by_place = goes_place_by_place(node)](variable_list outgoing,
                                                     const variable_list& incoming) {
        for (size_t i = 0; i < outgoing.size(); ++i) {
          if (!outgoing[i].defined() || outgoing[i].layout() != at::kStrided) continue;
          at::Tensor came;
          if (by_place || incoming.size() == 1) came = incoming[by_place ? i : 0];
          if (came.defined() && came.device() != outgoing[i].device()) came.reset();
          outgoing[i] = change(i, outgoing[i], came);
        }
        return outgoing;
      }));
}

// Number by number where the shapes allow it, and else row by row.
at::Tensor where_zero_came(const at::Tensor& outgoing, const at::Tensor& came) {
  if (!came.defined()) return {};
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

void StepHistory::keep_padding_out(const Tensors& state, const Tensors& x, const Scanned& step,
                                   const at::Tensor& running) const {
  std::vector<torch::autograd::Node*> nodes = nodes_of(step, first_node_);
  const auto is_custom = [](const auto* node) { return record::is_custom_function(*node); };
  if (std::ranges::none_of(nodes, is_custom)) return;
  absl::flat_hash_set<const torch::autograd::Node*> has_rows;
  for (const Tensors* tensors : {&state, &x}) {
    for (const at::Tensor& tensor : *tensors) {
      if (tensor.grad_fn()) has_rows.insert(tensor.grad_fn().get());
    }
  }
  std::ranges::sort(nodes, {}, [](const auto* node) { return node->sequence_nr(); });
  for (torch::autograd::Node* node : nodes) {
    PaddingFilter filter{.running = running, .by_place = goes_place_by_place(*node)};
    for (const torch::autograd::Edge& edge : node->next_edges()) {
      filter.follows_rows.push_back(has_rows.contains(edge.function.get()));
      filter.trains_all_arguments &= edge.is_valid();
    }
    if (std::ranges::any_of(filter.follows_rows, std::identity())) has_rows.insert(node);
    if (is_custom(node))
      node->add_post_hook(std::make_unique<torch::autograd::utils::LambdaPostHook>(filter));
  }
}

void StepHistory::keep_zero_gradients_zero(const Scanned& step, bool has_empty_rows) const {
  for (torch::autograd::Node* node : nodes_of(step, first_node_)) {
    if (!has_empty_rows && is_never_singular(*node)) continue;
    change_gradients_after(
        *node, [](size_t /*place*/, const at::Tensor& outgoing, const at::Tensor& came) {
          const at::Tensor absent = where_zero_came(outgoing, came);
          return absent.defined() ? outgoing.masked_fill(absent & outgoing.isnan(), 0) : outgoing;
        });
  }
}

void StepHistory::drop_gradients(const Scanned& step) const {
  for (torch::autograd::Node* node : nodes_of(step, first_node_)) {
    change_gradients_after(
        *node, [](size_t /*place*/, const at::Tensor& outgoing, const at::Tensor& /*came*/) {
          return outgoing.masked_fill(outgoing.new_ones({}, at::kBool), 0);
        });
  }
}

}  // namespace tenter::runtime
