#include "module/io/run_loader.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "module/io/formats/python_optimizer.h"
#include "module/io/run_saver.h"
#include "module/io/wording.h"

namespace tenter::io {
namespace {

StoredOptimizer renamed(StoredOptimizer optimizer, const auto& rename) {
  std::map<std::string, StoredState> states;
  for (auto& [name, state] : optimizer.states) states.emplace(rename(name), std::move(state));
  optimizer.states = std::move(states);
  for (StoredGroup& group : optimizer.groups) {
    for (std::string& name : group.parameters) name = rename(name);
  }
  return optimizer;
}

void check_all_match(const IncompatibleKeys& keys) {
  TORCH_CHECK(keys.missing_keys.empty() && keys.unexpected_keys.empty(), "it lacks the parameters ",
              list_names(keys.missing_keys), ", and has ", list_names(keys.unexpected_keys),
              " too many. Give this optimizer the same, or set strict to false");
}

// Python's files have the options of a type, but not its name.
void check_pythons_options(const StoredOptimizer& stored, const OptimizerType& type) {
  TORCH_CHECK(!type.has_flat_state(), "tenter does not read Python's LBFGS");
  for (const StoredGroup& group : stored.groups) {
    const auto is = [&](const char* name, const StoredValue& value) {
      return group.options.contains(name) && group.options.at(name) == value;
    };
    TORCH_CHECK(!is("maximize", true), "it maximizes, which LibTorch's optimizers cannot");
    const bool decays = !is("weight_decay", int64_t{0}) && !is("weight_decay", FloatBits{0});
    const bool is_adamw = type.name == "AdamW";
    TORCH_CHECK(!decays || !is("decoupled_weight_decay", !is_adamw), "its weight decay is that of ",
                is_adamw ? "Adam" : "AdamW", ". Pass an optimizer of that type");
  }
}

// The names of what Python has numbered. Without its own names, the numbers follow the groups.
std::map<std::string, std::string> name_pythons_parameters(
    const PythonOptimizer& python, const torch::optim::Optimizer& optimizer,
    const torch::nn::Module& root, const std::function<size_t(const std::string&)>& place_in_file) {
  const StateDict model = model_tensors(root);
  std::map<std::string, std::string> names;
  for (auto [number, name] : python.names) {
    while (!model.contains(name) && name.find('.') != std::string::npos)
      name.erase(0, name.find('.') + 1);
    names[number] = model.contains(name) ? name : python.names.at(number);
  }
  if (!names.empty()) return names;

  absl::flat_hash_map<const void*, std::string> name_of;
  for (const auto& [name, tensor] : model) {
    const auto [known, is_new] = name_of.emplace(tensor.unsafeGetTensorImpl(), name);
    if (!is_new && place_in_file(name) < place_in_file(known->second)) known->second = name;
  }
  const auto& groups = python.numbered.groups;
  TORCH_CHECK(groups.size() == optimizer.param_groups().size(), "it has ", groups.size(),
              " groups of parameters, but this optimizer has ", optimizer.param_groups().size());
  for (size_t i = 0; i < groups.size(); ++i) {
    std::vector<std::string> ours;
    absl::flat_hash_set<const void*> seen;  // Python lists a shared parameter once.
    for (const at::Tensor& tensor : optimizer.param_groups()[i].params()) {
      TORCH_CHECK(name_of.contains(tensor.unsafeGetTensorImpl()),
                  "this optimizer trains a tensor of shape ", tensor.sizes(),
                  " that is not the model's");
      if (seen.insert(tensor.unsafeGetTensorImpl()).second)
        ours.push_back(name_of.at(tensor.unsafeGetTensorImpl()));
    }
    TORCH_CHECK(groups[i].parameters.size() == ours.size(), "it has ", groups[i].parameters.size(),
                " parameters in group ", i, ", but this optimizer has ", ours.size());
    // One group comes from parameters(), in the order of the state dict, which a port need not
    // keep.
    const auto is_placed = [&](const std::string& name) { return place_in_file(name) != SIZE_MAX; };
    if (groups.size() == 1 && std::ranges::all_of(ours, is_placed))
      std::ranges::sort(ours, {}, place_in_file);
    for (size_t j = 0; j < ours.size(); ++j) names[groups[i].parameters[j]] = ours[j];
  }
  return names;
}

}  // namespace

RunLoader::RunLoader(torch::nn::Module& root, const OpenedFile& file, Reading& reading,
                     const LoadOptions& options)
    : root_(root) {
  type_of(*options.optimizer);
  try {
    reading.hooks ? plan_own(file, reading, options) : plan_pythons(file, reading, options);
  } catch (const c10::Error& error) {
    problems_.push_back("The file's optimizer: " + error.msg() + ".");
  }
}

void RunLoader::plan_own(const OpenedFile& file, Reading& reading, const LoadOptions& options) {
  const StoredRun& run = file.contents().run;
  TORCH_CHECK(run.optimizer, "there is none. Save with {.optimizer = ...}, or load without");
  const auto find_tensor = [&](const std::string& name) {
    at::Tensor tensor = file.extra_tensor(name);
    TORCH_CHECK(tensor.defined(), "the file lacks ", quote(name));
    return tensor;
  };
  const auto in_part = [&](const std::string& name) {
    return name.starts_with(kExtraTensorPrefix) ? name : name_under(name, reading.key);
  };
  optimizer_.emplace(*options.optimizer, renamed(*run.optimizer, in_part),
                     reading.hooks->trainables(), find_tensor);
  if (options.strict) check_all_match(optimizer_->keys());

  for (const auto& [device, generator] : generators_of(root_)) {
    const auto found = run.generators.find(device);
    const auto* const name =
        found == run.generators.end() ? nullptr : std::get_if<TensorName>(&found->second);
    if (name == nullptr) continue;
    generators_.emplace_back(generator, find_tensor(name->name).clone());
    generator.clone().set_state(generators_.back().second);  // Throws now if it is to.
  }
}

void RunLoader::plan_pythons(const OpenedFile& file, const Reading& reading,
                             const LoadOptions& options) {
  auto all = find_python_optimizers(file.contents());
  TORCH_CHECK(!all.empty(),
              "there is none. Save its state_dict() beside the model's, or load without");
  if (options.optimizer_key) {
    TORCH_CHECK(all.contains(*options.optimizer_key), "there is none under ",
                quote(*options.optimizer_key), ", but under ", list_names(keys_of(all)));
    std::erase_if(all, [&](const auto& item) { return item.first != *options.optimizer_key; });
  }
  Trainables trainables;
  for (const auto& [name, tensor] : model_tensors(root_)) trainables[name] = {tensor, tensor};
  const auto find_tensor = [&](const std::string& path) { return file.tensor_at(path); };
  const auto place_in_file = [&](const std::string& name) {
    const auto found = reading.match.tensors.find(name);
    return found == reading.match.tensors.end() ? SIZE_MAX : file.place_of(found->second);
  };

  std::vector<std::string> fitting;
  std::string misfits;
  for (auto& [key, python] : all) {
    try {
      const OptimizerType& type = type_of(*options.optimizer);
      check_pythons_options(python.numbered, type);
      python.numbered.type = type.name;
      const auto names = name_pythons_parameters(python, *options.optimizer, root_, place_in_file);
      const auto name = [&](const std::string& number) {
        return names.contains(number) ? names.at(number) : number;
      };
      OptimizerLoader loader(*options.optimizer, renamed(python.numbered, name), trainables,
                             find_tensor);
      if (options.strict) check_all_match(loader.keys());
      optimizer_.emplace(std::move(loader));
      fitting.push_back(key);
    } catch (const c10::Error& error) {
      misfits += c10::str(misfits.empty() ? "" : "; ", "the one under ", quote(key),
                          " does not fit ", type_of(*options.optimizer).name, ": ", error.msg());
    }
  }
  TORCH_CHECK(!fitting.empty(), misfits);
  TORCH_CHECK(fitting.size() == 1, "several fit: ", list_names(fitting),
              ". Choose one with {.optimizer_key = ", quote(fitting[0]), "}");
}

void RunLoader::commit(IncompatibleKeys& keys) {
  optimizer_->commit(model_tensors(root_));
  for (auto& [generator, state] : generators_) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(state);
  }
  for (const std::string& name : optimizer_->keys().missing_keys)
    keys.missing_keys.push_back("optimizer." + name);
  for (const std::string& name : optimizer_->keys().unexpected_keys)
    keys.unexpected_keys.push_back("optimizer." + name);
}

}  // namespace tenter::io
