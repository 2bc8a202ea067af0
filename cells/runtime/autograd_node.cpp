#include "cells/runtime/autograd_node.h"

#include <ATen/OpMathType.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "cells/runtime/kept_arguments.h"
#include "cells/runtime/launch.h"
#include "cells/runtime/replay.h"

namespace tenter::runtime {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct KeptLaunch : torch::CustomClassHolder {
  KeptLaunch(Launch launch, UnreadWeights unread)
      : launch(std::move(launch)), unread(std::move(unread)) {}
  Launch launch;
  UnreadWeights unread;
};

variable_list replay(const KeptLaunch& kept, at::TensorList arguments, at::TensorList gradients) {
  kept.unread.expect_unchanged();
  return replay_backward(kept.launch, arguments, gradients);
}

// The gradients that come may call for other kernels than the plan has checked.
variable_list backward_on_gpu(const KeptLaunch& kept, at::TensorList arguments,
                              at::TensorList saved, at::TensorList gradients) {
  Launch launch = kept.launch;
  variable_list result;
  const Fallback fallback = try_schedules(
      *launch.gpu, [&] { result = launch_backward(launch, arguments, saved, gradients); });
  TORCH_CHECK(!fallback.stepwise || !launch.must_fuse,
              "tenter: Fusion::kRequired is set, but this backward pass cannot be fused: ",
              fallback.trouble, ". Remove the cause, or use Fusion::kAuto.");
  warn_of(fallback, *launch.gpu, "the backward pass of a cell");
  return fallback.stepwise ? replay(kept, arguments, gradients) : result;
}

struct FusedSequence : torch::autograd::Function<FusedSequence> {
  static variable_list forward(AutogradContext* context, at::TensorList arguments,
                               const KeptLaunch& kept) {
    const Launch& launch = kept.launch;
    ForwardPass pass = launch_forward(launch, arguments);
    // The results are not among these, so the caller may change them in place.
    pass.saved.insert(pass.saved.begin(), arguments.begin(), arguments.end());
    context->save_for_backward(std::move(pass.saved));
    context->saved_data["launch"] =
        c10::IValue::make_capsule(c10::make_intrusive<KeptLaunch>(kept));
    context->set_materialize_grads(false);
    variable_list constant;
    for (int slot = 0; slot < std::ssize(pass.results); ++slot) {
      if (!launch.is_differentiable(slot, arguments[0].size(0)))
        constant.push_back(pass.results[slot]);
    }
    context->mark_non_differentiable(constant);
    return std::move(pass.results);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto kept =
        c10::static_intrusive_pointer_cast<KeptLaunch>(context->saved_data["launch"].toCapsule());
    const ir::Slots& slots = kept->launch.step->slots();
    const variable_list tensors = context->get_saved_variables();
    const at::TensorList arguments(tensors.data(), slots.end_of_arguments() - slots.input());
    const at::TensorList saved = at::TensorList(tensors).slice(arguments.size());

    const auto kernels_can_read = [](const at::Tensor& g) {
      return !g.defined() || record::is_plain(g);
    };
    variable_list result;
    if (at::GradMode::is_enabled() || !std::ranges::all_of(gradients, kernels_can_read)) {
      result = replay(*kept, arguments, gradients);
    } else if (kept->launch.gpu) {
      result = backward_on_gpu(*kept, arguments, saved, gradients);
    } else {
      result = launch_backward(kept->launch, arguments, saved, gradients);
    }
    result.emplace_back();  // For the Launch.
    return result;
  }
};

}  // namespace

std::optional<std::tuple<at::Tensor, State>> run_sequence(CallPlan& plan) {
  const Launch& launch = plan.launch;
  std::vector<at::Tensor>& arguments = plan.arguments;
  const at::Tensor x = arguments[0];
  const ir::Slots& slots = launch.step->slots();
  for (const record::Noise& noise : plan.noise) {
    at::Tensor& drawn = arguments[slots.capture(noise.capture) - slots.input()];
    drawn = x.new_empty({x.size(0), x.size(1), noise.width}, at::toOpMathType(x.scalar_type()));
    noise.fill(drawn);
  }

  const UnreadWeights unread =
      launch.trains() ? protect_arguments(launch, arguments) : UnreadWeights();
  variable_list results;
  const auto run = [&] {
    results = launch.trains()
                  ? FusedSequence::apply(at::TensorList(arguments), KeptLaunch(launch, unread))
                  : launch_forward(launch, arguments).results;
  };
  launch.gpu ? plan.try_on_gpu(run) : run();
  if (plan.obstacle) return std::nullopt;
  return std::tuple(results[0], State(variable_list(results.begin() + 1, results.end())));
}

}  // namespace tenter::runtime
