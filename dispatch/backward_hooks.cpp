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

struct Passage {
  OnGradients on_gradients;
  variable_list
      shared;  // For each tensor, what to return a view of instead of a copy, if anything.
};

struct BackwardHookGate : torch::autograd::Function<BackwardHookGate> {
  static variable_list forward(AutogradContext* context, at::TensorList tensors,
                               const Passage& passage) {
    context->saved_data["action"] =
        c10::IValue::make_capsule(c10::make_intrusive<GateAction>(passage.on_gradients));
    context->set_materialize_grads(false);
    variable_list copies;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const at::Tensor& shared = passage.shared[i];
      copies.push_back(shared.defined() ? shared.view_as(shared) : tensors[i].clone());
    }
    return copies;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto action =
        c10::static_intrusive_pointer_cast<GateAction>(context->saved_data["action"].toCapsule());
    variable_list result = action->run(gradients);
    result.emplace_back();  // For the passage.
    return result;
  }
};

bool share_memory(const at::Tensor& first, const at::Tensor& second) {
  return first.defined() && second.defined() && first.has_storage() && second.has_storage() &&
         first.is_alias_of(second);
}

// `output` is a view of `copy`. Returns the same view of `original`, without history but with its
// version, so that autograd notices a later write to that too.
at::Tensor same_view_of(const at::Tensor& original, const at::Tensor& copy,
                        const at::Tensor& output) {
  const bool same_layout = original.strides() == copy.strides() && output.dtype() == copy.dtype();
  const at::Tensor view = (same_layout ? original.detach().as_strided(
                                             output.sizes(), output.strides(),
                                             original.storage_offset() + output.storage_offset())
                                       : output)
                              .variable_data();
  torch::autograd::impl::set_version_counter(view,
                                             torch::autograd::impl::version_counter(original));
  return view;
}

// Replaces the tensors that need a gradient by their gated copies, or by views of `shared`.
BackwardRun::Forms gate(Call::Tensors& tensors, const Call::Tensors& shared,
                        OnGradients on_gradients) {
  BackwardRun::Forms forms(tensors.size());
  Passage passage{std::move(on_gradients)};
  variable_list gated;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined() || !tensors[i].requires_grad()) continue;
    forms[i].emplace(tensors[i]);
    gated.push_back(tensors[i]);
    passage.shared.push_back(shared[i]);
  }
  if (gated.empty()) return forms;
  gated = BackwardHookGate::apply(at::TensorList(gated), passage);
  for (size_t i = 0, next = 0; i < tensors.size(); ++i) {
    if (forms[i]) tensors[i] = gated[next++];
  }
  return forms;
}

}  // namespace

BackwardSetup::BackwardSetup(Call& call, HookList hooks)
    : run_(std::make_shared<BackwardRun>(call, std::move(hooks))) {
  const Call::Tensors originals = call.inputs;
  run_->inputs = gate(call.inputs, Call::Tensors(originals.size()),
                      std::bind_front(&BackwardRun::at_inputs, run_));
  for (size_t i = 0; i < originals.size(); ++i) {
    const at::Tensor& copy = call.inputs[i];
    if (!run_->inputs[i]) continue;
    inputs_.push_back({originals[i], copy, copy._version(), copy.grad_fn().get()});
  }
}

C10_NOINLINE void BackwardSetup::finish(Call& call) {
  const Call::Tensors results = call.outputs;
  Call::Tensors shared(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const auto is_alias = [&](const at::Tensor& other) { return share_memory(results[i], other); };
    if (std::ranges::count_if(results, is_alias) > 1) shared[i] = results[i].detach();
  }
  // An in-place layer returns its input, and the caller may go on with either name.
  std::vector<std::pair<size_t, at::Tensor>> returned;
  for (const Copied& input : inputs_) {
    const bool written = input.copy._version() != input.version;
    const bool with_history = input.copy.grad_fn().get() != input.gate;
    const auto is_alias = [&](const Copied& other) {
      return other.original.is_set_to(input.original);
    };
    TORCH_CHECK(!written || std::ranges::count_if(inputs_, is_alias) == 1,
                "tenter: ", call.module().name(),
                " has a backward hook, and changes in place a tensor that it was given twice. Pass "
                "a clone() of it.");
    const auto* const same = std::ranges::find_if(
        results, [&](const at::Tensor& tensor) { return tensor.is_same(input.copy); });
    if (written && with_history && same != results.end()) {
      returned.emplace_back(same - results.begin(), input.original);
      continue;
    }
    if (written) {
      const at::AutoGradMode as_the_body_did(with_history);
      input.original.copy_(input.copy);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (share_memory(results[i], input.copy))
        shared[i] = same_view_of(input.original, input.copy, results[i]);
    }
  }
  run_->outputs = gate(call.outputs, shared, std::bind_front(&BackwardRun::at_outputs, run_));
  for (const auto& [index, original] : returned)
    call.outputs[index] = original.copy_(call.outputs[index]);
}

}  // namespace tenter::detail
