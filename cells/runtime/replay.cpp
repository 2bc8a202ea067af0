#include "cells/runtime/replay.h"

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>
#include <torch/csrc/autograd/autograd.h>

#include "cells/runtime/absent_gradients.h"
#include "cells/cuda/multiply.h"
#include "cells/ir/evaluate.h"
#include "cells/runtime/padding.h"
#include "cells/runtime/stepping.h"

namespace tenter::runtime {
namespace {

using ir::Node;
using ir::Op;

// `slots` holds this step's input and state.
at::Tensor evaluate(const Node& node, const Launch& launch, const std::vector<at::Tensor>& slots,
                    const std::vector<at::Tensor>& values, int64_t step) {
  const at::Tensor& x = slots[launch.step->slots().input()];
  const auto input = [&](size_t i) {
    return i < node.inputs.size() ? values[node.inputs[i]] : at::Tensor();
  };
  const auto for_each_row = [&](const at::Tensor& value) {
    return value.expand({x.size(0), node.width});
  };
  switch (node.op) {
    case Op::kInput:
      if (node.index == launch.step->slots().input()) return x;
      // Without steps there is one call, on zeros.
      return slots[node.index].size(0) == 0 ? slots[node.index].sum(0) : slots[node.index][step];
    case Op::kConstant:
      return launch.lengths.defined() ? detail::fill_empty_rows(slots[node.index], launch.lengths)
                                      : slots[node.index];
    case Op::kState:
    case Op::kVector:
      return for_each_row(slots[node.index]);
    case Op::kScalar:
      return for_each_row(at::scalar_tensor(launch.scalars[node.index], x.options()));
    case Op::kLiteral:
      return for_each_row(at::scalar_tensor(node.literal, x.options()));
    case Op::kProduct:
      return cuda::mm_with_setting_of(
          launch.tf32_setting, input(0),
          slots[launch.step->recorded().weights[node.index].blocks[0].slot]);
    case Op::kSlice:
      return input(0).narrow(1, node.index, node.width);
    case Op::kDetach:
      return input(0).detach();
    case Op::kCat: {
      std::vector<at::Tensor> pieces;
      for (const ir::NodeId piece : node.inputs) pieces.push_back(values[piece]);
      return at::cat(pieces, 1);
    }
    case Op::kBroadcast:
      return for_each_row(input(0));
    case Op::kRowSum:
      return input(0).sum(1, /*keepdim=*/true);
    default:
      return apply_elementwise(node.op, input(0), input(1), input(2));
  }
}

std::vector<at::Tensor> replay_forward(const Launch& launch, at::TensorList arguments) {
  const ir::Graph& graph = launch.step->recorded();
  const ir::Slots& layout = launch.step->slots();
  std::vector<at::Tensor> slots(layout.results());
  slots.insert(slots.end(), arguments.begin(), arguments.end());
  std::vector<at::Tensor> values(graph.size());
  const auto step = [&](const at::Tensor& x, const State& state, int64_t index) {
    const detail::StepHistory history;
    slots[layout.input()] = x;
    std::ranges::copy(state, slots.begin() + layout.first_state(0));
    for (ir::NodeId id = 0; id < graph.size(); ++id) {
      if (is_sink(graph[id].op)) {
        slots[graph[id].index] = values[graph[id].inputs[0]];
      } else {
        values[id] = evaluate(graph[id], launch, slots, values, index);
      }
    }
    Step next{slots[0], State(std::vector(slots.begin() + 1, slots.begin() + layout.results()))};
    // The resets are part of the graph, so step_through() does not know of them.
    if (launch.rows_end_apart && !launch.lengths.defined()) history.keep_zero_gradients_zero(next);
    return next;
  };
  const auto [output, last] =
      detail::step_through({.x = arguments[0],
                            .state = State(arguments.slice(1, layout.states).vec()),
                            .lengths = launch.lengths,
                            .reverse = launch.reverse},
                           step);
  std::vector<at::Tensor> results{output};
  results.insert(results.end(), last.begin(), last.end());
  return results;
}

}  // namespace

std::vector<at::Tensor> replay_backward(const Launch& launch, at::TensorList arguments,
                                        at::TensorList gradients) {
  const bool create_graph = at::GradMode::is_enabled();
  const at::AutoGradMode with_grad(true);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);

  // Aliases, or the gradient of an argument would include what reaches it through the others.
  std::vector<at::Tensor> aliases;
  std::vector<at::Tensor> sources;
  for (const at::Tensor& argument : arguments) {
    const at::Tensor alias = argument.view_as(argument);
    if (argument.requires_grad()) sources.push_back(alias);
    aliases.push_back(alias.to(at::toOpMathType(alias.scalar_type())));
  }
  const std::vector<at::Tensor> results = replay_forward(launch, aliases);
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> seeds;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!gradients[i].defined() || !results[i].requires_grad()) continue;
    roots.push_back(results[i]);
    seeds.push_back(gradients[i].to(results[i].scalar_type()));
  }

  std::vector<at::Tensor> outgoing(arguments.size());
  if (roots.empty()) return outgoing;
  const std::vector<at::Tensor> found = torch::autograd::grad(
      roots, sources, seeds, /*retain_graph=*/create_graph, create_graph, /*allow_unused=*/true);
  for (size_t i = 0, next = 0; i < arguments.size(); ++i) {
    if (arguments[i].requires_grad()) outgoing[i] = found[next++];
  }
  return outgoing;
}

}  // namespace tenter::runtime
