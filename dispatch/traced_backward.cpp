#include "dispatch/traced_backward.h"

#include <algorithm>

namespace tenter::detail {
namespace {

BackwardRun::Forms forms_of(const Call::Tensors& tensors) {
  BackwardRun::Forms forms(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].defined() && tensors[i].requires_grad()) forms[i].emplace(tensors[i]);
  }
  return forms;
}

// Lets `change` replace tensors in a list of another type.
template <class Other>
void edit_as(auto& tensors, const auto& change) {
  Other other(tensors.begin(), tensors.end());
  change(other);
  std::ranges::move(other, tensors.begin());
}

}  // namespace

TracedBackward::TracedBackward(HookBarrier& barrier, Call& call, const HookList& hooks)
    : run_(call, hooks, &barrier) {
  run_.inputs = forms_of(call.inputs);
  edit_as<HookBarrier::Tensors>(call.inputs, [&](HookBarrier::Tensors& inputs) {
    gates_ = barrier.gate(call.module(), inputs, hooks.back()->role == Role::kBackward);
  });
}

void TracedBackward::finish(Call& call) {
  run_.outputs = forms_of(call.outputs);
  const auto hooks_of = [this](Role role) {
    return [this, role](HookBarrier::Tensors& grad_inputs, HookBarrier::Tensors& grad_outputs) {
      edit_as<Call::Tensors>(grad_inputs, [&](Call::Tensors& inputs) {
        edit_as<Call::Tensors>(grad_outputs,
                               [&](Call::Tensors& outputs) { run_.run(role, inputs, outputs); });
      });
    };
  };
  edit_as<HookBarrier::Tensors>(call.outputs, [&](HookBarrier::Tensors& outputs) {
    gates_->finish(outputs, hooks_of(Role::kBackwardPre), hooks_of(Role::kBackward));
  });
}

}  // namespace tenter::detail
