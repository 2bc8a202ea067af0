#include "cells/runtime/backward_plan.h"

#include <algorithm>

#include "cells/runtime/padding.h"

namespace tenter::runtime {
namespace {

class BackwardPlanner {
 public:
  BackwardPlanner(const Launch& launch, const Tensors& gradients)
      : launch_(launch), states_(launch.signature().states()), given_(launch.signature().size()) {
    for (const int slot : launch.signature().results()) given_[slot] = gradients[slot].defined();
  }

  std::vector<Stretch> plan() && {
    if (!launch_.lengths.defined()) {
      add(launch_.steps, /*keep=*/false);
    } else if (launch_.step->recorded().backwards.empty() || is_steady(/*keep=*/false)) {
      // Any step may be a row's last, and the pass itself keeps such zeros zero.
      for (size_t i = 0; i < states_.size(); ++i) given_ = passed_on(given_, /*keep=*/true);
      add(launch_.steps, /*keep=*/true);
    } else {
      add_as_stepwise();
    }
    return std::move(stretches_);
  }

 private:
  const CompiledStep::Backward& backward_of(const SlotSet& given) const {
    return launch_.step->backward(launch_.wanted, given, launch_.rows_end_apart);
  }

  // With `keep`, a row that is not running also passes its state's gradient on.
  SlotSet passed_on(const SlotSet& from, bool keep) const {
    const SlotSet& arguments = backward_of(from).arguments;
    SlotSet to = from;
    for (const auto [first, last] : states_) to[last] = arguments[first] || (keep && from[last]);
    return to;
  }

  bool is_steady(bool keep) const {
    return backward_of(passed_on(given_, keep)).reached == backward_of(given_).reached;
  }

  // A zero can stand in for an absent gradient only if it is merely added to others: else it could
  // meet an infinity, and make a NaN that a plain loop does not have. Where it cannot, one step
  // runs on its own.
  void add(int64_t steps, bool keep) {
    while (steps > 0) {
      const bool steady = is_steady(keep);
      const CompiledStep::Backward& backward =
          backward_of(steady ? passed_on(given_, /*keep=*/true) : given_);
      given_ = passed_on(given_, keep);
      stretches_.push_back({&backward, steady ? steps : 1, given_});
      steps -= stretches_.back().steps;
    }
  }

  // A custom backward may make something of a zero, so it gets one just where the stepwise loop
  // gives it one.
  void add_as_stepwise() {
    const auto [shortest, longest] = bounds_of_lengths(launch_.lengths, launch_.steps);
    const auto add_idle = [&, steps = launch_.steps - longest] {
      if (steps > 0) stretches_.push_back({&backward_of(given_), steps, given_});
    };
    if (launch_.reverse) {
      add(shortest, /*keep=*/false);
      add(longest - shortest, /*keep=*/true);
      add_idle();
    } else {
      add_idle();
      add(longest - shortest, /*keep=*/true);
      add(shortest, /*keep=*/false);
    }
  }

  const Launch& launch_;
  std::vector<ir::StateSlots> states_;
  SlotSet given_;
  std::vector<Stretch> stretches_;
};

}  // namespace

std::vector<Stretch> plan_backward(const Launch& launch, const Tensors& gradients) {
  return BackwardPlanner(launch, gradients).plan();
}

}  // namespace tenter::runtime
