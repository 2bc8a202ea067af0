#include "module/io/run_saver.h"

#include <ATen/Context.h>

#include "module/io/optimizer_fields.h"

namespace tenter::io {
namespace {

StoredOptimizer describe_optimizer(const torch::optim::Optimizer& optimizer, HookSaver& saver) {
  const OptimizerType& type = type_of(optimizer);
  StoredOptimizer stored{.type = std::string(type.name)};
  for (const auto& group : optimizer.param_groups()) {
    StoredGroup& described = stored.groups.emplace_back();
    described.options = saver.store_copies(type.save_options(group.options()));
    for (const at::Tensor& parameter : group.params()) {
      const auto name = saver.name_of(parameter);
      TORCH_CHECK(
          name, "tenter: cannot save the optimizer: it trains a tensor of shape ",
          parameter.sizes(),
          " that is neither the model's nor a saved hook's. Save a module that has them all.");
      described.parameters.push_back(*name);
      const auto state = optimizer.state().find(parameter.unsafeGetTensorImpl());
      if (state == optimizer.state().end() || stored.states.contains(*name)) continue;
      stored.states[*name] = saver.store_copies(type.save_state(*state->second));
    }
  }
  return stored;
}

}  // namespace

std::map<std::string, at::Generator> generators_of(const torch::nn::Module& root) {
  std::map<std::string, at::Generator> generators{
      {"cpu", at::globalContext().defaultGenerator(at::kCPU)}};
  for (const auto& [name, tensor] : model_tensors(root)) {
    if (tensor.is_cpu() || tensor.is_meta()) continue;
    generators.emplace(tensor.device().str(),
                       at::globalContext().defaultGenerator(tensor.device()));
  }
  return generators;
}

StoredRun describe_run(const torch::nn::Module& root, const SaveOptions& options,
                       HookSaver& saver) {
  StoredRun run{.values = saver.store_copies(options.values)};
  if (options.optimizer == nullptr) return run;
  run.optimizer = describe_optimizer(*options.optimizer, saver);
  HookState states;
  for (auto& [device, generator] : generators_of(root)) {
    const std::scoped_lock lock(generator.mutex());
    states.set(device, generator.get_state());
  }
  run.generators = saver.store_copies(states);
  return run;
}

}  // namespace tenter::io
