#include "dispatch/backward_hooks.h"

#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "dispatch/backward_run.h"

namespace tenter::detail {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using OnGradients = std::function<variable_list(const variable_list&)>;

struct GateAction : torch::CustomClassHolder {
  explicit GateAction(OnGradients run) : run(std::move(run)) {}
  OnGradients run;
};

struct BackwardHookGate : torch::autograd::Function<BackwardHookGate> {
  static variable_list forward(AutogradContext* context, at::TensorList tensors,
                               const OnGradients& on_gradients) {
    context->saved_data["action"] =
        c10::IValue::make_capsule(c10::make_intrusive<GateAction>(on_gradients));
    context->set_materialize_grads(false);
    variable_list copies;
    for (const at::Tensor& tensor : tensors) copies.push_back(tensor.clone());
    return copies;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto action =
        c10::static_intrusive_pointer_cast<GateAction>(context->saved_data["action"].toCapsule());
    variable_list result = action->run(gradients);
    result.emplace_back();  // For the function.
    return result;
  }
};

// Replaces the tensors that need a gradient by their gated copies.
BackwardRun::Forms gate(Call::Tensors& tensors, const OnGradients& on_gradients) {
  BackwardRun::Forms forms(tensors.size());
  variable_list gated;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined() || !tensors[i].requires_grad()) continue;
    forms[i].emplace(tensors[i]);
    gated.push_back(tensors[i]);
  }
  if (gated.empty()) return forms;
  gated = BackwardHookGate::apply(at::TensorList(gated), on_gradients);
  for (size_t i = 0, next = 0; i < tensors.size(); ++i) {
    if (forms[i]) tensors[i] = gated[next++];
  }
  return forms;
}

}  // namespace

BackwardSetup::BackwardSetup(Call& call, HookList hooks)
    : run_(std::make_shared<BackwardRun>(call, std::move(hooks))) {
  const Call::Tensors originals = call.inputs;
  run_->inputs = gate(call.inputs, std::bind_front(&BackwardRun::at_inputs, run_));
  for (size_t i = 0; i < originals.size(); ++i) {
    const at::Tensor& copy = call.inputs[i];
    if (!run_->inputs[i]) continue;
    inputs_.push_back({originals[i], copy, copy._version(), copy.grad_fn().get()});
  }
}

C10_NOINLINE void BackwardSetup::finish(Call& call) {
  const Call::Tensors results = call.outputs;
  run_->outputs = gate(call.outputs, std::bind_front(&BackwardRun::at_outputs, run_));
  for (const Copied& input : inputs_) {
    if (input.copy._version() == input.version) continue;
    if (input.copy.grad_fn().get() == input.gate) {
      const at::NoGradGuard as_the_body_did;
      input.original.copy_(input.copy);
      continue;
    }
    // An in-place layer returns its input, and the caller may go on with either name.
    const auto* const result = std::ranges::find_if(
        results, [&](const at::Tensor& tensor) { return tensor.is_same(input.copy); });
    if (result == results.end()) {
      input.original.copy_(input.copy);
    } else {
      at::Tensor& output = call.outputs[result - results.begin()];
      output = input.original.copy_(output);
    }
  }
}

}  // namespace tenter::detail
