#include "cells/runtime/autograd_node.h"

#include <ATen/ThreadLocalState.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "cells/cpu/pool.h"
#include "cells/record/spelling.h"
#include "cells/runtime/faults.h"
#include "cells/runtime/kept_arguments.h"
#include "cells/runtime/replay.h"
#include "cells/runtime/taps.h"

namespace tenter::runtime {
namespace {

using torch::autograd::AutogradContext;

struct KeptLaunch {
  Launch launch;
  UnreadWeights unread;
};

// Autograd has the tensors of each after those of the one before.
struct KeptLaunches : torch::CustomClassHolder {
  absl::InlinedVector<KeptLaunch, 1> launches;
  bool at_once = false;
  absl::InlinedVector<size_t, 2> saved_counts;
};

void for_each_launch(size_t count, bool at_once, absl::FunctionRef<void(int)> run) {
  if (!at_once) {
    for (int index = 0; std::cmp_less(index, count); ++index) run(index);
    return;
  }
  const at::ThreadLocalState callers_modes;
  cpu::run_on_pool(static_cast<int>(count), [&](int index) {
    const at::ThreadLocalStateGuard modes(callers_modes);
    run(index);
  });
}

// Autograd takes lists without gaps.
Tensors only(const Tensors& by_slot, const std::vector<int>& slots) {
  Tensors tensors;
  tensors.reserve(slots.size());
  for (const int slot : slots) tensors.push_back(by_slot[slot]);
  return tensors;
}

void append(Tensors& tensors, const Tensors& more) {
  tensors.insert(tensors.end(), more.begin(), more.end());
}

at::TensorList take(at::TensorList& tensors, size_t count) {
  return std::exchange(tensors, tensors.slice(count)).slice(0, count);
}

Tensors take_by_slot(const Launch& launch, at::TensorList& tensors, const std::vector<int>& slots) {
  Tensors all(launch.signature().size());
  for (auto slot = slots.begin(); const at::Tensor& tensor : take(tensors, slots.size()))
    all[*slot++] = tensor;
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
  static Tensors forward(AutogradContext* context, at::TensorList arguments,
                         const c10::intrusive_ptr<KeptLaunches>& kept,
                         const std::optional<at::Tensor>& presence) {
    if (presence) context->saved_data["has_probes"] = true;
    const auto& launches = kept->launches;
    // The results are not among these, so the caller may change them in place.
    Tensors saved = arguments.vec();
    absl::InlinedVector<Tensors, 2> by_slot;
    for (const auto& [launch, unread] : launches)
      by_slot.push_back(take_by_slot(launch, arguments, launch.signature().arguments()));
    absl::InlinedVector<ForwardPass, 2> passes(launches.size());
    for_each_launch(launches.size(), kept->at_once,
                    [&](int i) { passes[i] = launch_forward(launches[i].launch, by_slot[i]); });

    Tensors results;
    Tensors constant;
    for (const ForwardPass* pass = passes.data(); const auto& [launch, unread] : launches) {
      append(saved, pass->saved);
      kept->saved_counts.push_back(pass->saved.size());
      for (const int slot : visible_results(launch)) {
        results.push_back(pass->results[slot]);
        if (!launch.is_differentiable(slot)) constant.push_back(results.back());
      }
      ++pass;
    }
    context->save_for_backward(std::move(saved));
    context->saved_data["launches"] = c10::IValue::make_capsule(kept);
    context->set_materialize_grads(false);
    context->mark_non_differentiable(constant);
    return results;
  }

  static Tensors backward(AutogradContext* context, const Tensors& incoming) {
    const auto kept = c10::static_intrusive_pointer_cast<KeptLaunches>(
        context->saved_data["launches"].toCapsule());
    const auto& launches = kept->launches;
    const Tensors tensors = context->get_saved_variables();
    at::TensorList tensors_left = tensors;
    at::TensorList incoming_left = incoming;
    absl::InlinedVector<Tensors, 2> arguments;
    absl::InlinedVector<Tensors, 2> gradients;
    for (const auto& [launch, unread] : launches) {
      arguments.push_back(take_by_slot(launch, tensors_left, launch.signature().arguments()));
      gradients.push_back(take_by_slot(launch, incoming_left, visible_results(launch)));
    }
    absl::InlinedVector<at::TensorList, 2> saved;
    for (const size_t count : kept->saved_counts) saved.push_back(take(tensors_left, count));

    const auto kernels_can_read = [](const at::Tensor& g) { return !g.defined() || is_plain(g); };
    const bool replays =
        at::GradMode::is_enabled() || !std::ranges::all_of(incoming, kernels_can_read);
    absl::InlinedVector<Tensors, 2> found(launches.size());
    for_each_launch(launches.size(), kept->at_once && !replays, [&](int i) {
      const Launch& launch = launches[i].launch;
      if (replays) {
        found[i] = replay(launches[i], arguments[i], gradients[i]);
      } else if (launch.gpu) {
        found[i] = backward_on_gpu(launches[i], arguments[i], saved[i], gradients[i]);
      } else {
        found[i] = launch_backward(launch, arguments[i], saved[i], gradients[i]);
      }
    });
    Tensors all;
    for (size_t i = 0; i < launches.size(); ++i)
      append(all, only(found[i], launches[i].launch.signature().arguments()));
    all.emplace_back();  // For the launches.
    all.push_back(context->saved_data.count("has_probes") != 0
                      ? gradient_presence(launches[0].launch, gradients[0])
                      : at::Tensor());
    return all;
  }
};

// Takes the choice's results from `rows`.
Scanned take_results(const Choice& choice, at::TensorList& rows) {
  Scanned scanned;
  const size_t tapped =
      visible_results(choice.launch).size() - choice.outputs.size() - choice.last_state.size();
  for (const record::RowType& type : choice.outputs)
    scanned.outputs.push_back(from_rows(take(rows, 1)[0], type));
  deliver_values(choice.launch, choice.taps, take(rows, tapped));
  for (const record::RowType& type : choice.last_state)
    scanned.state.push_back(from_rows(take(rows, 1)[0], type));
  return scanned;
}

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
    if (!launch.trains()) {
      results = only(launch_forward(launch, arguments).results, visible_results(launch));
      return;
    }
    const auto kept = c10::make_intrusive<KeptLaunches>();
    kept->launches.push_back({launch, unread});
    results = FusedSequence::apply(at::TensorList(only(arguments, launch.signature().arguments())),
                                   kept, presence);
  };
  try {
    launch.gpu ? choice.try_on_gpu(run) : run();
  } catch (const InexactIntegers& error) {
    choice.obstacle = {error.msg()};
  }
  if (choice.obstacle) return std::nullopt;
  at::TensorList rows = results;
  return take_results(choice, rows);
}

std::array<Scanned, 2> run_fused(std::array<Choice, 2>& choices, bool at_once) {
  Tensors results;
  if (choices[0].launch.trains()) {
    const auto kept = c10::make_intrusive<KeptLaunches>();
    kept->at_once = at_once;
    Tensors arguments;
    for (Choice& choice : choices) {
      kept->launches.push_back({choice.launch, protect_arguments(choice.launch, choice.arguments)});
      append(arguments, only(choice.arguments, choice.launch.signature().arguments()));
    }
    results = FusedSequence::apply(at::TensorList(arguments), kept, std::optional<at::Tensor>());
  } else {
    std::array<Tensors, 2> each;
    for_each_launch(2, at_once, [&](int i) {
      const Launch& launch = choices[i].launch;
      each[i] = only(launch_forward(launch, choices[i].arguments).results, visible_results(launch));
    });
    for (const Tensors& own : each) append(results, own);
  }
  at::TensorList rows = results;
  return {take_results(choices[0], rows), take_results(choices[1], rows)};
}

}  // namespace tenter::runtime
