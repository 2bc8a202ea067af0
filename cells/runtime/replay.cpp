#include "cells/runtime/replay.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "cells/cuda/multiply.h"
#include "cells/ir/evaluate.h"
#include "cells/passes/linearity.h"
#include "cells/record/spelling.h"
#include "cells/runtime/absent_gradients.h"
#include "cells/runtime/padding.h"
#include "cells/runtime/stepping.h"

namespace tenter::runtime {
namespace {

using ir::Node;
using ir::Op;

// What all steps share. A custom backward needs it again after the replay has returned.
struct Shared : torch::CustomClassHolder {
  Shared(Launch launch, Tensors arguments)
      : launch(std::move(launch)), arguments(std::move(arguments)) {}
  Launch launch;
  Tensors arguments;
  int64_t step = 0;  // The one that is being replayed.
  // By step and CustomBackward::call, while the first derivative is under way.
  std::map<std::pair<int64_t, int>, at::Tensor> output_gradients;
};

// Whether it may get a gradient in two parts, where a plain loop would give it their sum. Hooks at
// a module's inputs run only in a pass that has come through its outputs.
bool is_additive(const ir::CustomBackward& backward, std::span<const double> scalars) {
  if (backward.kind != ir::CustomBackward::Kind::kHookAtInput)
    return passes::is_linear(backward, scalars);
  return backward.graph.size() == 2 && backward.graph[0].op == Op::kInput &&
         backward.graph[0].index == ir::CustomBackward::kGradient;
}

using ReadSlot = absl::FunctionRef<at::Tensor(int)>;
// Returns what the sinks get, by their index.
std::map<int, at::Tensor> run_graph(const ir::Graph& graph,
                                    const c10::intrusive_ptr<Shared>& shared, ReadSlot read);

// NOLINTBEGIN(misc-no-recursion): a custom backward has no custom nodes.
struct CustomNode : torch::autograd::Function<CustomNode> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, at::TensorList inputs,
                            const c10::intrusive_ptr<Shared>& shared, int64_t number) {
    Tensors saved = inputs.vec();
    saved.push_back(inputs[0].clone());
    context->save_for_backward(saved);
    context->saved_data["shared"] = c10::IValue::make_capsule(shared);
    context->saved_data["number"] = number;
    context->saved_data["step"] = shared->step;
    context->set_materialize_grads(false);
    return saved.back();
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& gradients) {
    const auto shared =
        c10::static_intrusive_pointer_cast<Shared>(context->saved_data["shared"].toCapsule());
    const Tensors saved = context->get_saved_variables();
    Tensors found(saved.size() + 1);  // For the inputs, and the two other arguments.
    if (!gradients[0].defined()) return found;
    const ir::CustomBackward& backward =
        shared->launch.step->recorded().backwards[context->saved_data["number"].toInt()];
    const bool is_first_run = std::exchange(context->saved_data["has_run"], true).isNone();
    TORCH_CHECK(is_first_run || is_additive(backward, shared->launch.scalars),
                "tenter: a fused call has no second derivative through a custom autograd::Function "
                "whose backward is not linear, a traced backward pre-hook that is not linear, or a "
                "traced backward hook. Use ",
                record::spelling.fusion_off, ".");
    const std::pair call(context->saved_data["step"].toInt(), backward.call);
    const auto read = [&](int index) {
      if (index == ir::CustomBackward::kOutputGradient) return shared->output_gradients.at(call);
      if (index == ir::CustomBackward::kGradient) return gradients[0];
      return index == ir::CustomBackward::kResult ? saved.back() : saved[index];
    };
    const at::Tensor& lengths = shared->launch.lengths;
    const at::Tensor running = lengths.defined() ? lengths.gt(call.first) : at::Tensor();
    for (const auto& [input, gradient] : run_graph(backward.graph, shared, read))
      found[input] =
          running.defined() ? in_rows(running, gradient, gradient.new_zeros({})) : gradient;
    if (is_first_run && backward.kind == ir::CustomBackward::Kind::kHookAtOutput)
      shared->output_gradients[call] = found[1];
    return found;
  }
};

at::Tensor value_of(const ir::Graph& graph, const Node& node, const Tensors& inputs,
                    const c10::intrusive_ptr<Shared>& shared, ReadSlot read) {
  const Launch& launch = shared->launch;
  const auto options = at::device(launch.device).dtype(launch.real_dtype());
  switch (node.op) {
    case Op::kInput:
    case Op::kState:
      return read(node.index);
    case Op::kConstant:
    case Op::kVector:
      return shared->arguments[node.index];
    case Op::kScalar:
      return at::scalar_tensor(launch.scalars[node.index], options);
    case Op::kLiteral:
      return at::scalar_tensor(node.literal, options);
    case Op::kIota:
      return at::arange(node.width, options);
    case Op::kProduct: {
      const ir::Weight& weight = graph.weights[node.index];
      at::Tensor matrix = shared->arguments[weight.blocks[0].slot];
      if (matrix.size(0) > weight.rows)
        matrix = matrix.narrow(0, weight.blocks[0].first_row, weight.rows);
      return cuda::mm_with_setting_of(launch.tf32_setting, inputs[0], matrix);
    }
    case Op::kCustom:
      return CustomNode::apply(at::TensorList(inputs), shared, int64_t{node.index});
    default:
      return ir::evaluate(node, inputs);
  }
}

std::map<int, at::Tensor> run_graph(const ir::Graph& graph,
                                    const c10::intrusive_ptr<Shared>& shared, ReadSlot read) {
  std::map<int, at::Tensor> sunk;
  Tensors values;
  for (const Node& node : graph.nodes) {
    Tensors inputs;
    for (const ir::NodeId input : node.inputs) inputs.push_back(values[input]);
    at::Tensor& value = values.emplace_back();
    if (is_sink(node.op)) {
      sunk[node.index] = inputs[0];
    } else {
      value = value_of(graph, node, inputs, shared, read);
      if (value.dim() < 2) value = value.expand({shared->launch.batch, node.width});
    }
  }
  return sunk;
}
// NOLINTEND(misc-no-recursion)

// Returns the results, by slot.
Tensors replay_forward(const c10::intrusive_ptr<Shared>& shared) {
  const Launch& launch = shared->launch;
  Tensors& arguments = shared->arguments;
  const ir::Signature& signature = launch.signature();
  const std::vector<int> inputs = signature.slots(ir::Role::kInput);
  const std::vector<int> outputs = signature.slots(ir::Role::kOutput);
  const std::vector<ir::StateSlots> states = signature.states();
  record::Sequence sequence{.steps = launch.steps,
                            .batch = launch.batch,
                            .device = launch.device,
                            .lengths = launch.lengths,
                            .reverse = launch.reverse};
  for (const int slot : inputs) sequence.inputs.push_back(arguments[slot]);
  for (const auto [first, last] : states) sequence.state.push_back(arguments[first]);
  for (const int slot : signature.slots(ir::Role::kConstant)) {
    if (launch.lengths.defined())
      arguments[slot] = fill_empty_rows(arguments[slot], launch.lengths);
  }

  Tensors slots(signature.size());
  const auto step = [&](const Tensors& state, const Tensors& x, int64_t index) {
    shared->step = index;
    const StepHistory history;
    for (size_t i = 0; i < inputs.size(); ++i) slots[inputs[i]] = x[i];
    for (size_t i = 0; i < states.size(); ++i) slots[states[i].first] = state[i];
    const auto sunk =
        run_graph(launch.step->recorded(), shared, [&](int slot) { return slots[slot]; });
    Scanned next;
    for (const int slot : outputs) next.outputs.push_back(sunk.at(slot));
    for (const auto [first, last] : states) next.state.push_back(sunk.at(last));
    // The resets are part of the graph, so step_through() does not know of them.
    if (launch.rows_end_apart && !launch.lengths.defined()) history.keep_zero_gradients_zero(next);
    return next;
  };
  const Scanned scanned = step_through(sequence, step);
  Tensors results(signature.size());
  for (size_t i = 0; i < outputs.size(); ++i) results[outputs[i]] = scanned.outputs[i];
  for (size_t i = 0; i < states.size(); ++i) results[states[i].last] = scanned.state[i];
  return results;
}

}  // namespace

Tensors replay_backward(const Launch& launch, const Tensors& arguments, const Tensors& gradients) {
  const bool create_graph = at::GradMode::is_enabled();
  const at::AutoGradMode with_grad(true);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);

  // Aliases, or the gradient of an argument would include what reaches it through the others.
  Tensors aliases(arguments.size());
  Tensors sources;
  std::vector<int> wanted;
  for (const int slot : launch.signature().arguments()) {
    const at::Tensor alias = arguments[slot].view_as(arguments[slot]);
    aliases[slot] = alias.to(launch.real_dtype());
    if (launch.signature()[slot].transposed) aliases[slot] = aliases[slot].t();
    if (!alias.requires_grad()) continue;
    sources.push_back(alias);
    wanted.push_back(slot);
  }
  const auto shared = c10::make_intrusive<Shared>(launch, std::move(aliases));
  // They lead back to the nodes that hold `shared`.
  const auto drop_gradients = c10::make_scope_exit([&] { shared->output_gradients.clear(); });
  const Tensors results = replay_forward(shared);
  Tensors roots;
  Tensors seeds;
  for (size_t slot = 0; slot < results.size(); ++slot) {
    if (!gradients[slot].defined() || !results[slot].requires_grad()) continue;
    roots.push_back(results[slot]);
    seeds.push_back(gradients[slot].to(results[slot].scalar_type()));
  }

  Tensors outgoing(arguments.size());
  if (roots.empty()) return outgoing;
  const Tensors found = torch::autograd::grad(roots, sources, seeds, /*retain_graph=*/create_graph,
                                              create_graph, /*allow_unused=*/true);
  for (size_t i = 0; i < wanted.size(); ++i) outgoing[wanted[i]] = found[i];
  return outgoing;
}

}  // namespace tenter::runtime
