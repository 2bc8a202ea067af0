#include "cells/runtime/launch.h"

#include "cells/runtime/faults.h"
#include "cells/runtime/segments.h"
#include "cells/runtime/window.h"

namespace tenter::runtime {
namespace {

Tensors allocate_results(const Launch& launch) {
  const ir::Signature& signature = launch.signature();
  Tensors results(signature.size());
  for (const int slot : signature.results()) {
    const ir::Port& port = signature[slot];
    const std::array<int64_t, 3> sizes{launch.steps, launch.batch, port.width};
    results[slot] = allocate(launch, at::IntArrayRef(sizes).slice(port.has_steps() ? 0 : 1),
                             launch.dtypes[slot]);
    if (port.role == ir::Role::kFaults) results[slot].zero_();
  }
  return results;
}

// Returns, for each state, its values at the start of each segment but the first.
Tensors run_segments(const Launch& launch, const Tensors& slots) {
  const std::vector<Steps> segments = segments_of(launch);
  const std::vector<ir::StateSlots> states = launch.signature().states();
  Tensors starts;
  for (const auto [first, last] : states) {
    starts.push_back(allocate(launch, {std::ssize(segments) - 1, launch.batch, slots[last].size(1)},
                              launch.dtypes[last]));
  }
  for (int64_t i = 0; i < std::ssize(segments); ++i) {
    Window window(launch, segments[i], slots);
    for (size_t k = 0; k < states.size(); ++k) {
      if (i > 0) window.bind(states[k].first, starts[k][i - 1]);
      if (i + 1 < std::ssize(segments)) window.bind(states[k].last, starts[k][i]);
    }
    window.run_forward(launch.step->inference().pass);
  }
  return starts;
}

}  // namespace

bool Launch::is_differentiable(int slot) const {
  const bool is_output = signature()[slot].role == ir::Role::kOutput;
  // A row without steps keeps its first state.
  if (!is_output && (steps == 0 || lengths.defined())) {
    for (const auto [first, last] : signature().states()) {
      if (last == slot && wanted[first]) return true;
    }
  }
  return (steps > 0 || is_output) && step->forward(wanted).active_results[slot];
}

std::vector<const Pass*> Launch::likely_passes() const {
  std::vector passes{has_segments() ? &step->inference().pass : &step->forward(wanted).pass};
  if (has_segments()) passes.push_back(&step->recomputation(wanted));
  if (trains())
    passes.push_back(&step->backward(wanted, step->every_result(), rows_end_apart).pass);
  return passes;
}

ForwardPass launch_forward(const Launch& launch, const Tensors& arguments) {
  const ir::Signature& signature = launch.signature();
  ForwardPass pass{allocate_results(launch)};
  Tensors slots = arguments;
  for (const int slot : signature.results()) slots[slot] = pass.results[slot];
  if (launch.steps == 0) {
    for (const auto [first, last] : signature.states()) slots[last].copy_(slots[first]);
  }
  if (launch.has_segments()) {
    pass.saved = run_segments(launch, slots);
  } else {
    pass.saved = allocate_saved(launch, launch.steps);
    Window(launch, {0, launch.steps}, slots, pass.saved)
        .run_forward(launch.step->forward(launch.wanted).pass);
  }
  const int last = signature.size() - 1;
  if (last >= 0 && signature[last].role == ir::Role::kFaults)
    throw_faults(std::exchange(pass.results[last], {}));
  return pass;
}

}  // namespace tenter::runtime
