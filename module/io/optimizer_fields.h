// LibTorch's optimizers, each as the names of its options and of a parameter's state. They are
// Python's names.
#pragma once

#include <tenter/hook_state.h>
#include <torch/optim/optimizer.h>

#include <memory>
#include <string_view>

namespace tenter::io {

struct OptimizerType {
  using Options = torch::optim::OptimizerOptions;
  using State = torch::optim::OptimizerParamState;

  std::string_view name;
  bool (*is)(const torch::optim::Optimizer& optimizer);
  HookState (*save_options)(const Options& options);
  HookState (*save_state)(const State& state);
  // These throw if a value is missing or of another kind.
  std::unique_ptr<Options> (*load_options)(const HookState& saved);
  std::unique_ptr<State> (*load_state)(const HookState& saved);

  // Its state is of all parameters at once, flattened, and not like the one that it is kept under.
  bool has_flat_state() const { return name == "LBFGS"; }
};

// Throws unless it is one of LibTorch's, or a subclass of one.
const OptimizerType& type_of(const torch::optim::Optimizer& optimizer);

}  // namespace tenter::io
