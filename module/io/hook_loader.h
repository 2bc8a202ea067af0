#pragma once

#include <tenter/checkpoint.h>

#include <functional>

#include "hooks/hook_table.h"
#include "module/io/formats/stored_module.h"
#include "module/io/model_tree.h"
#include "module/tools/parametrized.h"

namespace tenter::io {

// Gives modules the hooks and parametrizations that a file describes. The constructor tries all of
// that out without touching them.
class HookLoader {
 public:
  // Returns a copy of a tensor that only hooks hold, or an undefined one if the file lacks it.
  using ReadTensor = std::function<at::Tensor(const std::string& name)>;

  // Covers `places`, which are under `root`. `modules` must outlive this.
  HookLoader(torch::nn::Module& root, const Places& places, const StoredModules& modules,
             ReadTensor read_tensor);

  // Go on only if there are none.
  const std::vector<std::string>& problems() const { return problems_; }
  // The model's tensors once it has the parametrizations. Those that are new have no data.
  const StateDict& expected();
  bool adds_parametrizations() const { return adds_parametrizations_; }

  // Before the tensors are loaded.
  void restore_parametrizations();
  // After that.
  std::vector<LoadedHook> restore_hooks();

 private:
  struct Target {
    Place place;
    const StoredModule* stored;
    std::vector<detail::NewHook> hooks;
  };

  void attempt(const Place& place, absl::FunctionRef<void()> step);
  void try_parametrizations(const Place& place, const StoredModule& stored);
  detail::Steps make_steps(const std::vector<StoredParametrization>& stored);
  detail::NewHook make_hook(const StoredHook& stored);
  HookState restore(const StoredState& stored);

  torch::nn::Module& root_;
  ReadTensor read_tensor_;
  std::vector<Target> targets_;  // One for each module, however many paths it has.
  std::optional<StateDict> expected_;
  StateDict hook_tensors_;
  std::vector<std::string> problems_;
  bool adds_parametrizations_ = false;
};

}  // namespace tenter::io
