#include "dispatch/backward_run.h"

#include <torch/csrc/autograd/engine.h>

#include <algorithm>

#include "dispatch/hook_barrier.h"

namespace tenter::detail {
namespace {

Call::Tensors spread(const BackwardRun::Gradients& gated, const BackwardRun::Forms& forms) {
  Call::Tensors all;
  auto next = gated.begin();
  for (const auto& form : forms) all.push_back(form ? *next++ : at::Tensor());
  return all;
}

BackwardRun::Gradients only_gated(const Call::Tensors& all, const BackwardRun::Forms& forms) {
  BackwardRun::Gradients gated;
  for (size_t i = 0; i < all.size(); ++i) {
    if (forms[i]) gated.push_back(all[i]);
  }
  return gated;
}

}  // namespace

BackwardRun::Form::Form(const at::Tensor& tensor)
    : sizes(tensor.is_nested() ? std::vector<int64_t>() : tensor.sizes().vec()),
      dtype(tensor.scalar_type()),
      device(tensor.device()) {}

std::string BackwardRun::Form::describe() const {
  return c10::str(dtype, at::IntArrayRef(sizes), " on ", device);
}

BackwardRun::BackwardRun(const Call& call, HookList hooks, HookBarrier* barrier)
    : name_(call.module().name()),
      id_(call.id()),
      module_(&call.module()),
      owner_(call.module().weak_from_this()),
      has_owner_(!owner_.expired()),
      table_(table_of(call.module())),
      hooks_(hooks.begin(), hooks.end()),
      barrier_(barrier),
      kept_hooks_(std::move(hooks)) {}

BackwardRun::Gradients BackwardRun::at_outputs(const Gradients& gradients) {
  const auto grad_outputs = std::make_shared<Call::Tensors>(spread(gradients, outputs));
  Call::Tensors grad_inputs;
  run(Role::kBackwardPre, grad_inputs, *grad_outputs);
  Gradients result = only_gated(*grad_outputs, outputs);

  const int pass = torch::autograd::get_current_graph_task_id();
  if (std::ranges::none_of(inputs, [](const auto& form) { return form.has_value(); })) {
    grad_inputs.resize(inputs.size());
    run(Role::kBackward, grad_inputs, *grad_outputs);
    grad_outputs->clear();
  } else {
    const std::scoped_lock lock(mutex_);
    grad_outputs_[pass] = grad_outputs;
  }
  const bool retained = torch::autograd::get_current_graph_task_keep_graph();
  torch::autograd::Engine::get_default_engine().queue_callback(
      [self = shared_from_this(), grad_outputs, pass, retained] {
        grad_outputs->clear();
        HookList dropped;  // After the lock, since that may run the destructors of captures.
        const std::scoped_lock lock(self->mutex_);
        self->grad_outputs_.erase(pass);
        if (!retained) dropped.swap(self->kept_hooks_);
      });
  return result;
}

BackwardRun::Gradients BackwardRun::at_inputs(const Gradients& gradients) {
  std::shared_ptr<Call::Tensors> kept;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = grad_outputs_.find(torch::autograd::get_current_graph_task_id());
    if (found != grad_outputs_.end()) kept = found->second.lock();
  }
  // These did not come through the outputs, as in a double backward.
  if (!kept) return gradients;
  Call::Tensors grad_outputs = std::move(*kept);
  Call::Tensors grad_inputs = spread(gradients, inputs);
  run(Role::kBackward, grad_inputs, grad_outputs);
  return only_gated(grad_inputs, inputs);
}

void BackwardRun::run(Role role, Call::Tensors& grad_inputs, Call::Tensors& grad_outputs) {
  const auto owner = owner_.lock();
  bool alive = owner != nullptr;
  if (const auto table = table_.lock(); table && !has_owner_) {
    const std::scoped_lock lock(edit_mutex());
    alive = table->owner() == module_;
  }
  const bool is_pre = role == Role::kBackwardPre;
  for (const auto& hook : hooks_) {
    const auto entry = hook.lock();
    TORCH_CHECK(entry, "tenter: a removed backward hook of ", name_,
                " was freed with the graph, so backward cannot run a second time. Pass "
                "retain_graph to the first backward.");
    if (entry->role != role) continue;
    BackwardCall call(alive ? module_ : nullptr, id_);
    call.grad_inputs = grad_inputs;
    call.grad_outputs = grad_outputs;
    const auto hook_itself = [&] {
      if (const HookEntry::Use use(*entry); use) std::get<BackwardHook>(use.action())(call);
    };
    barrier_ != nullptr ? barrier_->trace(*module_, *entry, hook_itself) : hook_itself();
    check(call.grad_inputs, grad_inputs, is_pre ? nullptr : &inputs, "grad_inputs");
    check(call.grad_outputs, grad_outputs, is_pre ? &outputs : nullptr, "grad_outputs");
    grad_inputs = std::move(call.grad_inputs);
    grad_outputs = std::move(call.grad_outputs);
  }
}

// Without `forms`, the hook was not entitled to replace any.
void BackwardRun::check(const Call::Tensors& left, const Call::Tensors& given, const Forms* forms,
                        const char* name) const {
  TORCH_CHECK(left.size() == given.size(), "tenter: a backward hook on ", name_, " left ",
              left.size(), " tensors in call.", name, ", but ", given.size(),
              " were expected. Replace tensors; do not add or remove any.");
  for (size_t i = 0; i < left.size(); ++i) {
    if (left[i].is_same(given[i])) continue;
    TORCH_CHECK(forms != nullptr, "tenter: a backward hook on ", name_, " replaced call.", name,
                "[", i, "], which has already been used. Do that in a backward pre-hook.");
    if (!left[i].defined()) continue;
    const std::optional<Form>& form = (*forms)[i];
    TORCH_CHECK(form == Form(left[i]), "tenter: a backward hook on ", name_, " left ",
                Form(left[i]).describe(), " in call.", name, "[", i, "], but ",
                form ? form->describe() + " was expected."
                     : "that tensor needs no gradient. Leave it undefined.");
  }
}

}  // namespace tenter::detail
