#include "cells/runtime/taps.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "cells/passes/activity.h"
#include "cells/record/rows.h"
#include "cells/runtime/backward_plan.h"
#include "cells/runtime/padding.h"

namespace tenter::runtime {
namespace {

using record::Tap;

// From [steps, batch, width] to the steps of the tensor as the hook saw it.
at::Tensor in_own_shape(const at::Tensor& rows, const Tap::Place& place) {
  const record::Shape& shape = place.shape;
  const int64_t steps = rows.size(0);
  const int64_t batch = rows.size(1);
  const int64_t inner = shape.inner();
  at::DimVector sizes = shape.whole(batch);
  sizes.insert(sizes.begin(), steps);
  return record::from_rows(rows, {place.dtype, {shape.width() / inner, inner}})
      .transpose(1, 2)
      .reshape(sizes);
}

// As step_through() runs them: a row repeats its step next to the padding, and a row of length 0
// the first step of the longest.
at::Tensor with_repeated_steps(const at::Tensor& rows, const Launch& launch) {
  const at::Tensor& lengths = launch.lengths;
  const int64_t steps = rows.size(0);
  const at::Tensor own =
      at::arange(steps, lengths.options()).unsqueeze(1).minimum(lengths - 1) * launch.batch +
      at::arange(launch.batch, lengths.options());
  const at::Tensor borrowed = lengths.argmax() + ((launch.reverse ? steps - 1 : 0) * launch.batch);
  return rows.flatten(0, 1)
      .index_select(0, at::where(lengths.gt(0), own, borrowed).flatten().to(rows.device()))
      .view(rows.sizes());
}

at::Tensor unread_zeros(at::IntArrayRef sizes, const at::TensorOptions& options) {
  at::Tensor zeros = at::empty_strided(sizes, at::DimVector(sizes.size(), 0), options);
  if (zeros.numel() > 0) zeros.as_strided({}, {}).zero_();
  return zeros;
}

at::Tensor make_probe(const Launch& launch, int slot) {
  return unread_zeros({launch.steps, launch.batch, launch.signature()[slot].width},
                      at::device(launch.device).dtype(launch.dtypes[slot]));
}

struct TapsOfCall : torch::CustomClassHolder {
  TapsOfCall(Launch launch, std::vector<Tap> taps)
      : launch(std::move(launch)), taps(std::move(taps)) {}

  // By the slot of a probe: how many steps run before its value requires a gradient.
  std::vector<int> steps_without_history() const {
    const ir::Graph& graph = launch.step->recorded();
    const std::vector<int> first_active = passes::first_active_steps(graph, launch.wanted);
    std::vector<int> steps(launch.signature().size());
    for (ir::NodeId id = 0; id < graph.size(); ++id) {
      const ir::Node& node = graph[id];
      if (node.op != ir::Op::kCustom ||
          graph.backwards[node.index].kind != ir::CustomBackward::Kind::kHookAtOutput) {
        continue;
      }
      for (const ir::NodeId probe : std::span(node.inputs).subspan(2))
        steps[graph[probe].index] = first_active[id];
    }
    return steps;
  }

  // `gradients` has those of the probes, and then the presence.
  void deliver(const Tensors& gradients) const {
    const at::NoGradGuard no_grad;
    const int64_t steps = bounds_of_lengths(launch.lengths, launch.steps).second;
    const std::vector<int> without_history = steps_without_history();
    // A pass of a second derivative may not have come through the fused node.
    const at::Tensor reached =
        gradients.back().defined()
            ? gradients.back()
            : at::ones({}, at::kFloat).expand({launch.signature().size(), steps});
    const auto is_reached = reached.accessor<float, 2>();
    const at::Tensor* next = gradients.data();
    for (const Tap& tap : taps) {
      if (!tap.of_gradients) continue;
      Tensors tensors(tap.places.size());
      record::Presence present(tap.places.size(), std::vector<bool>(steps));
      for (size_t i = 0; i < tensors.size(); ++i) {
        const int slot = tap.places[i].index;
        if (slot == Tap::Place::kNone) continue;
        const at::Tensor& rows = *next++;
        if (!rows.defined()) continue;
        tensors[i] = in_own_shape(rows.detach().narrow(0, 0, steps), tap.places[i]);
        for (int64_t step = 0; step < steps; ++step) {
          present[i][step] = is_reached[slot][step] != 0 &&
                             (launch.reverse ? steps - 1 - step : step) >= without_history[slot];
        }
      }
      if (std::ranges::any_of(tensors, &at::Tensor::defined)) tap.receiver(tensors, present);
    }
  }

  Launch launch;
  std::vector<Tap> taps;
};

// It seems to make the probes from the arguments, so that autograd::grad() for any of those runs
// it.
struct GradientListener : torch::autograd::Function<GradientListener> {
  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList trained,
                         const c10::intrusive_ptr<TapsOfCall>& call) {
    context->saved_data["call"] = c10::IValue::make_capsule(call);
    context->saved_data["trained"] = std::ssize(trained);
    context->set_materialize_grads(false);
    const Launch& launch = call->launch;
    Tensors results;
    for (const int slot : probes_of(call->taps)) results.push_back(make_probe(launch, slot));
    results.push_back(unread_zeros({launch.signature().size(), launch.steps}, at::kFloat));
    return results;
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& gradients) {
    c10::static_intrusive_pointer_cast<TapsOfCall>(context->saved_data["call"].toCapsule())
        ->deliver(gradients);
    return Tensors(context->saved_data["trained"].toInt() + 1);
  }
};

}  // namespace

std::vector<int> probes_of(const std::vector<Tap>& taps) {
  std::vector<int> slots;
  for (const Tap& tap : taps) {
    for (const Tap::Place& place : tap.places) {
      if (tap.of_gradients && place.index != Tap::Place::kNone) slots.push_back(place.index);
    }
  }
  return slots;
}

void deliver_values(const Launch& launch, const std::vector<Tap>& taps, at::TensorList rows) {
  if (taps.empty()) return;
  const auto [shortest, longest] = bounds_of_lengths(launch.lengths, launch.steps);
  for (const Tap& tap : taps) {
    if (tap.of_gradients) continue;
    Tensors tensors;
    for (const Tap::Place& place : tap.places) {
      at::Tensor& steps = tensors.emplace_back();
      if (place.index != Tap::Place::kNone) {
        steps = rows[place.index].narrow(0, 0, longest);
        steps =
            in_own_shape(shortest < longest ? with_repeated_steps(steps, launch) : steps, place);
      } else if (place.fixed.defined()) {
        at::DimVector sizes(place.fixed.sizes());
        sizes.insert(sizes.begin(), longest);
        steps = place.fixed.expand(sizes);
      }
    }
    tap.receiver(tensors, {});
  }
}

std::optional<at::Tensor> attach_probes(const Launch& launch, const std::vector<Tap>& taps,
                                        Tensors& arguments) {
  const std::vector<int> probes = probes_of(taps);
  if (probes.empty() || !launch.trains()) {
    for (const int slot : probes) arguments[slot] = make_probe(launch, slot);
    return std::nullopt;
  }
  Tensors trained = arguments;
  std::erase_if(trained, [](const at::Tensor& x) { return !x.defined() || !x.requires_grad(); });
  const Tensors made = GradientListener::apply(at::TensorList(trained),
                                               c10::make_intrusive<TapsOfCall>(launch, taps));
  for (size_t i = 0; i < probes.size(); ++i) arguments[probes[i]] = made[i];
  return made.back();
}

at::Tensor gradient_presence(const Launch& launch, const Tensors& gradients) {
  at::Tensor presence = at::zeros({launch.signature().size(), launch.steps}, at::kFloat);
  const Steps all{0, launch.steps, !launch.reverse};
  for (int64_t done = 0; const Stretch& stretch : plan_backward(launch, gradients)) {
    const Steps part = all.part(std::exchange(done, done + stretch.steps), stretch.steps);
    for (int slot = 0; slot < launch.signature().size(); ++slot) {
      if (!stretch.backward->arguments[slot]) continue;
      std::fill_n(presence.data_ptr<float>() + (slot * launch.steps) + part.begin, part.count(), 1);
    }
  }
  return presence;
}

}  // namespace tenter::runtime
