#include "cells/runtime/autograd_node.h"

#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "cells/record/spelling.h"
#include "cells/runtime/faults.h"
#include "cells/runtime/kept_arguments.h"
#include "cells/runtime/replay.h"
#include "cells/runtime/taps.h"

namespace tenter::runtime {
namespace {

using torch::autograd::AutogradContext;

struct KeptLaunch : torch::CustomClassHolder {
  KeptLaunch(Launch launch, UnreadWeights unread)
      : launch(std::move(launch)), unread(std::move(unread)) {}
  Launch launch;
  UnreadWeights unread;
};

// Autograd takes lists without gaps.
Tensors only(const Tensors& by_slot, const std::vector<int>& slots) {
  Tensors tensors;
  tensors.reserve(slots.size());
  for (const int slot : slots) tensors.push_back(by_slot[slot]);
  return tensors;
}

Tensors by_slot(const Launch& launch, at::TensorList tensors, const std::vector<int>& slots) {
  Tensors all(launch.signature().size());
  for (size_t i = 0; i < slots.size(); ++i) all[slots[i]] = tensors[i];
  return all;
}

std::vector<int> visible_results(const Launch& launch) {
  std::vector<int> slots = launch.signature().results();
  std::erase_if(slots,
                [&](int slot) { return launch.signature()[slot].role == ir::Role::kFaults; });
  return slots;
}

Tensors replay(const KeptLaunch& kept, const Tensors& arguments, const Tensors& gradients) {
  kept.unread.expect_unchanged();
  return replay_backward(kept.launch, arguments, gradients);
}

// The gradients that come may call for other kernels than the forward call has checked.
Tensors backward_on_gpu(const KeptLaunch& kept, const Tensors& arguments, at::TensorList saved,
                        const Tensors& gradients) {
  Launch launch = kept.launch;
  Tensors result;
  const Fallback fallback = try_schedules(
      *launch.gpu, [&] { result = launch_backward(launch, arguments, saved, gradients); });
  TORCH_CHECK(!fallback.stepwise || !launch.must_fuse, "tenter: ", record::spelling.fusion_required,
              " is set, but this backward pass cannot be fused: ", fallback.trouble,
              ". Remove the cause, or use ", record::spelling.fusion_auto, ".");
  warn_of(fallback, *launch.gpu, "the backward pass of a cell");
  return fallback.stepwise ? replay(kept, arguments, gradients) : result;
}

struct FusedSequence : torch::autograd::Function<FusedSequence> {
  static Tensors forward(AutogradContext* context, at::TensorList arguments, const KeptLaunch& kept,
                         const std::optional<at::Tensor>& presence) {
    const Launch& launch = kept.launch;
    if (presence) context->saved_data["has_probes"] = true;
    ForwardPass pass =
        launch_forward(launch, by_slot(launch, arguments, launch.signature().arguments()));
    // The results are not among these, so the caller may change them in place.
    pass.saved.insert(pass.saved.begin(), arguments.begin(), arguments.end());
    context->save_for_backward(std::move(pass.saved));
    context->saved_data["launch"] =
        c10::IValue::make_capsule(c10::make_intrusive<KeptLaunch>(kept));
    context->set_materialize_grads(false);
    const std::vector<int> results = visible_results(launch);
    Tensors constant;
    for (const int slot : results) {
      if (!launch.is_differentiable(slot)) constant.push_back(pass.results[slot]);
    }
    context->mark_non_differentiable(constant);
    return only(pass.results, results);
  }

  static Tensors backward(AutogradContext* context, const Tensors& incoming) {
    const auto kept =
        c10::static_intrusive_pointer_cast<KeptLaunch>(context->saved_data["launch"].toCapsule());
    const Launch& launch = kept->launch;
    const std::vector<int> slots = launch.signature().arguments();
    const Tensors tensors = context->get_saved_variables();
    const Tensors arguments = by_slot(launch, tensors, slots);
    const at::TensorList saved = at::TensorList(tensors).slice(slots.size());
    const Tensors gradients = by_slot(launch, incoming, visible_results(launch));

    const auto kernels_can_read = [](const at::Tensor& g) { return !g.defined() || is_plain(g); };
    Tensors found;
    if (at::GradMode::is_enabled() || !std::ranges::all_of(incoming, kernels_can_read)) {
      found = replay(*kept, arguments, gradients);
    } else if (launch.gpu) {
      found = backward_on_gpu(*kept, arguments, saved, gradients);
    } else {
      found = launch_backward(launch, arguments, saved, gradients);
    }
    found = only(found, slots);
    found.emplace_back();  // For the Launch.
    found.push_back(context->saved_data.count("has_probes") != 0
                        ? gradient_presence(launch, gradients)
                        : at::Tensor());
    return found;
  }
};

}  // namespace

std::optional<Scanned> run_fused(Choice& choice) {
  const Launch& launch = choice.launch;
  Tensors& arguments = choice.arguments;
  for (const record::Noise& noise : choice.noise) {
    arguments[noise.slot] =
        at::empty({launch.steps, launch.batch, launch.signature()[noise.slot].width},
                  at::device(launch.device).dtype(launch.real_dtype()));
    noise.fill(arguments[noise.slot]);
  }

  const UnreadWeights unread =
      launch.trains() ? protect_arguments(launch, arguments) : UnreadWeights();
  const std::optional<at::Tensor> presence = attach_probes(launch, choice.taps, arguments);
  Tensors results;
  const auto run = [&] {
    results =
        launch.trains()
            ? FusedSequence::apply(at::TensorList(only(arguments, launch.signature().arguments())),
                                   KeptLaunch(launch, unread), presence)
            : only(launch_forward(launch, arguments).results, visible_results(launch));
  };
  try {
    launch.gpu ? choice.try_on_gpu(run) : run();
  } catch (const InexactIntegers& error) {
    choice.obstacle = {error.msg()};
  }
  if (choice.obstacle) return std::nullopt;

  Scanned scanned;
  const at::Tensor* rows = results.data();
  for (const record::RowType& type : choice.outputs)
    scanned.outputs.push_back(from_rows(*rows++, type));
  const size_t tapped = results.size() - choice.outputs.size() - choice.last_state.size();
  deliver_values(launch, choice.taps, {std::exchange(rows, rows + tapped), tapped});
  for (const record::RowType& type : choice.last_state)
    scanned.state.push_back(from_rows(*rows++, type));
  return scanned;
}

}  // namespace tenter::runtime
