#pragma once

#include <tenter/hook_state.h>

namespace tenter::testing {

// Multiplies the output by the mean of a tensor that it holds, as an adapter uses its weights.
struct Gain {
  at::Tensor held;
  int number = 0;

  void operator()(Call& call) const { call.outputs[0] = call.outputs[0] * held.mean(); }
  void save(HookState& state) const {
    state.set("held", held);
    state.set("number", number);
  }
  void load(const HookState& state) {
    held = state.get<at::Tensor>("held");
    number = state.get<int>("number");
  }
};
TENTER_REGISTER_HOOK(Gain, "test.Gain");

}  // namespace tenter::testing
