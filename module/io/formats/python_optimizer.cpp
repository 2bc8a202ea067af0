#include "module/io/formats/python_optimizer.h"

#include "module/io/formats/text.h"

namespace tenter::io {
namespace {

// The numbers, strings and tensors that the dict at `path` holds directly, and the pair of betas.
StoredState entries_at(const Contents& contents, const std::string& path) {
  StoredState state;
  for (const char* name : {"lr", "betas.0", "betas.1", "eps", "weight_decay", "amsgrad", "maximize",
                           "decoupled_weight_decay", "momentum", "dampening", "nesterov", "alpha",
                           "centered", "lr_decay", "initial_accumulator_value", "step"}) {
    const auto found = contents.values.find(join_path(path, name));
    if (found != contents.values.end()) state.emplace(name, found->second);
  }
  if (const auto dict = contents.dicts.find(path); dict != contents.dicts.end()) {
    for (const auto& [name, tensor] : dict->second)
      state.emplace(name, TensorName{join_path(path, name)});
  }
  return state;
}

template <class T>
const T* value_at(const Contents& contents, const std::string& list, size_t index) {
  const auto found = contents.values.find(join_path(list, std::to_string(index)));
  return found == contents.values.end() ? nullptr : std::get_if<T>(&found->second);
}

PythonOptimizer read_optimizer(const Contents& contents, const std::string& prefix) {
  PythonOptimizer optimizer;
  for (size_t index = 0;; ++index) {
    const std::string path = prefix + "param_groups." + std::to_string(index);
    StoredGroup group{.options = entries_at(contents, path)};
    if (group.options.empty()) return optimizer;
    for (size_t i = 0;; ++i) {
      const auto* const id = value_at<int64_t>(contents, path + ".params", i);
      if (id == nullptr) break;
      const std::string& number = group.parameters.emplace_back(std::to_string(*id));
      if (const auto* name = value_at<std::string>(contents, path + ".param_names", i)) {
        optimizer.names[number] = *name;
      }
      if (optimizer.numbered.states.contains(number)) continue;
      optimizer.numbered.states[number] = entries_at(contents, join_path(prefix + "state", number));
    }
    optimizer.numbered.groups.push_back(std::move(group));
  }
}

}  // namespace

std::map<std::string, PythonOptimizer> find_python_optimizers(const Contents& contents) {
  constexpr std::string_view kFirstParameter = "param_groups.0.params.0";
  std::map<std::string, PythonOptimizer> optimizers;
  for (const auto& [path, value] : contents.values) {
    if (!path.ends_with(kFirstParameter)) continue;
    const std::string prefix = path.substr(0, path.size() - kFirstParameter.size());
    if (!prefix.empty() && !prefix.ends_with('.')) continue;
    optimizers.emplace(prefix.substr(0, prefix.size() - 1), read_optimizer(contents, prefix));
  }
  return optimizers;
}

}  // namespace tenter::io
