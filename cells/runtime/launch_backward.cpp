#include <ATen/ops/zeros_like.h>

#include "cells/runtime/backward_plan.h"
#include "cells/runtime/launch.h"
#include "cells/runtime/segments.h"
#include "cells/runtime/window.h"

namespace tenter::runtime {
namespace {

class BackwardRun {
 public:
  BackwardRun(const Launch& launch, const Tensors& arguments, Tensors gradients)
      : launch_(launch),
        signature_(launch.signature()),
        states_(signature_.states()),
        arguments_(arguments),
        gradients_(std::move(gradients)),
        plan_(plan_backward(launch, gradients_)) {
    for (const auto [first, last] : states_) gradients_[first] = gradients_[last];
  }

  // Goes back through a window. Without a `recomputation`, its saved values are in place.
  void run(Window& window, const Pass* recomputation = nullptr) {
    const Steps all{0, window.steps().count(), !launch_.reverse};
    if (recomputation != nullptr && plan_[next_stretch_].steps < all.count())
      recompute(window, *std::exchange(recomputation, nullptr));
    for (int64_t done = 0; done < all.count();) {
      Stretch& stretch = plan_[next_stretch_];
      const Steps part = all.part(done, std::min(stretch.steps, all.count() - done));
      bind_gradients(window, *stretch.backward, window.steps().begin + part.begin, part.count());
      if (recomputation == nullptr ||
          !window.run_round_trip(*recomputation, stretch.backward->pass)) {
        if (recomputation != nullptr) recompute(window, *recomputation);
        window.run(stretch.backward->pass, part);
      }
      for (const auto [first, last] : states_) {
        if (!stretch.passed_on[last]) gradients_[first].reset();
        gradients_[last] = gradients_[first];
      }
      done += part.count();
      stretch.steps -= part.count();
      if (stretch.steps == 0) ++next_stretch_;
    }
  }

  // As a plain loop's probe does, so that gradients are zero and not undefined.
  void run_without_steps() {
    SlotSet given(signature_.size());
    for (const int slot : signature_.slots(ir::Role::kOutput))
      given[slot] = gradients_[slot].defined();
    const SlotSet& reached =
        launch_.step->backward(launch_.wanted, given, launch_.rows_end_apart).arguments;
    for (const int slot : signature_.arguments()) {
      if (!gradients_[slot].defined() && reached[slot])
        gradients_[slot] = at::zeros_like(arguments_[slot]);
    }
  }

  Tensors gradients() && { return std::move(gradients_); }

 private:
  void recompute(Window& window, const Pass& recomputation) {
    if (histories_.empty()) histories_ = allocate_saved(launch_, launch_.segment_steps);
    window.bind_histories(histories_);
    window.run_forward(recomputation);
  }

  // For `count` steps from step `begin` of the call.
  void bind_gradients(Window& window, const CompiledStep::Backward& backward, int64_t begin,
                      int64_t count) {
    Tensors to_zero;
    for (const auto [first, last] : states_) {
      const at::Tensor& state = arguments_[first];
      if (!gradients_[last].defined()) {
        gradients_[last] = allocate(launch_, state.sizes(), launch_.dtypes[last]);
        // A row that is not running passes it on.
        if (backward.given[last] || launch_.lengths.defined()) to_zero.push_back(gradients_[last]);
      }
      gradients_[first] = allocate(launch_, state.sizes(), state.scalar_type());
    }
    for (int slot = 0; slot < signature_.size(); ++slot) {
      at::Tensor& gradient = gradients_[slot];
      const bool is_input = signature_[slot].role == ir::Role::kInput;
      if (!gradient.defined() && backward.arguments[slot]) {
        gradient = allocate_like(arguments_[slot]);
        if (!is_input) {
          to_zero.push_back(gradient);
        } else if (launch_.reverse ? begin > 0 : begin + count < launch_.steps) {
          // In the steps that are behind.
          (launch_.reverse ? gradient.slice(0, 0, begin) : gradient.slice(0, begin + count))
              .zero_();
        }
      } else if (is_input && gradient.defined() && !backward.arguments[slot]) {
        gradient.narrow(0, begin, count).zero_();
      }
      window.bind(signature_.gradient(slot), gradient);
    }
    fill_with_zeros(to_zero);
  }

  const Launch& launch_;
  const ir::Signature& signature_;
  std::vector<ir::StateSlots> states_;
  const Tensors& arguments_;
  Tensors gradients_;
  Tensors histories_;  // Of one segment after another. Round trips need none.
  std::vector<Stretch> plan_;
  size_t next_stretch_ = 0;
};

}  // namespace

Tensors launch_backward(const Launch& launch, const Tensors& arguments, at::TensorList saved,
                        const Tensors& gradients) {
  BackwardRun backward(launch, arguments, gradients);
  if (launch.steps == 0) {
    backward.run_without_steps();
  } else if (!launch.has_segments()) {
    Window window(launch, {0, launch.steps}, arguments, saved);
    backward.run(window);
  } else {
    const std::vector<Steps> segments = segments_of(launch);
    const std::vector<ir::StateSlots> states = launch.signature().states();
    const bool saves = !launch.step->forward(launch.wanted).saved.empty();
    Tensors slots = arguments;
    for (const auto [first, last] : states)
      slots[last] = allocate(launch, slots[first].sizes(), launch.dtypes[last]);
    for (int64_t i = std::ssize(segments) - 1; i >= 0; --i) {
      Window window(launch, segments[i], slots);
      for (size_t k = 0; k < states.size() && i > 0; ++k)
        window.bind(states[k].first, saved[k][i - 1]);
      backward.run(window, saves ? &launch.step->recomputation(launch.wanted) : nullptr);
    }
  }
  return std::move(backward).gradients();
}

}  // namespace tenter::runtime
