#pragma once

#include <tenter/checkpoint.h>

#include <functional>

#include "hooks/hook_table.h"
#include "module/io/formats/stored_module.h"
#include "module/io/model_tree.h"
#include "module/io/optimizer_loader.h"
#include "module/tools/parametrized.h"

namespace tenter::io {

// Gives modules the hooks and parametrizations that a file describes. The constructor tries all of
// that out without touching them.
class HookLoader {
 public:
  // Returns a tensor that only hooks hold, as it lies in the file, or an undefined one.
  using FindTensor = std::function<at::Tensor(const std::string& name)>;

  // Covers `places`, which are under `root`.
  HookLoader(torch::nn::Module& root, const Places& places, StoredModules modules,
             FindTensor find_tensor);
  HookLoader(const HookLoader&) = delete;
  HookLoader& operator=(const HookLoader&) = delete;

  // Go on only if there are none.
  const std::vector<std::string>& problems() const { return problems_; }
  // The model's tensors once it has the parametrizations. Those that are new have no data.
  const StateDict& expected();
  // The same, and the tensors that only hooks hold.
  Trainables trainables();
  // Trained tensors of the present hooks. They pass to the loaded ones, with the file's values.
  const std::vector<std::pair<at::Tensor, at::Tensor>>& inherited() const { return inherited_; }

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
  detail::NewHook make_hook(const StoredHook& stored,
                            const std::shared_ptr<detail::HookEntry>& predecessor);
  // `before` is the state of the hook that this one replaces.
  HookState restore(const StoredState& stored, const std::optional<HookState>& before = {});
  at::Tensor restore(const TensorName& tensor, const at::Tensor& before);

  torch::nn::Module& root_;
  StoredModules modules_;
  FindTensor find_tensor_;
  std::vector<Target> targets_;  // One for each module, however many paths it has.
  std::optional<StateDict> expected_;
  StateDict to_be_originals_;  // Present parameters, under the names that they will have.
  StateDict hook_tensors_;
  std::vector<std::pair<at::Tensor, at::Tensor>> inherited_;
  std::vector<std::string> problems_;
};

}  // namespace tenter::io
