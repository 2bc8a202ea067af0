#include "module/tools/parametrized.h"

#include <absl/container/flat_hash_set.h>

#include <atomic>

#include "hooks/stock_members.h"
#include "module/tools/uncomputed.h"

namespace tenter::detail {
namespace {
// While it is zero, a call need not look for any.
constinit std::atomic<size_t> parametrized_modules{0};
}  // namespace

ParametrizationList::ParametrizationList(const at::Tensor& parameter,
                                         std::vector<at::Tensor> originals)
    : Module("ParametrizationList"), sizes(parameter.sizes().vec()) {
  if (!originals.back().is_same(parameter)) {
    parameter.set_data(originals.back());
    parameter.mutable_grad().reset();
  }
  for (size_t i = 0; i < originals.size(); ++i) {
    register_parameter(originals.size() == 1 ? "original" : c10::str("original", i),
                       i + 1 == originals.size() ? parameter : originals[i].detach(),
                       parameter.requires_grad());
  }
}

void ParametrizationList::push_back(const std::shared_ptr<Parametrization>& parametrization) {
  steps.push_back(register_module(std::to_string(steps.size()), parametrization));
}

at::Tensor ParametrizationList::value() {
  if (UncomputedParametrizations::is_filling()) return placeholder_for(*this);
  std::vector<at::Tensor> values = parameters(/*recurse=*/false);
  for (const auto& step : steps) values = {step->forward(values)};
  return values[0];
}

Parametrizations::Parametrizations() : Attachment("Parametrizations") { ++parametrized_modules; }

Parametrizations::~Parametrizations() { --parametrized_modules; }

std::shared_ptr<Parametrizations> Parametrizations::of(const torch::nn::Module& module) {
  for (const auto& child : module.children()) {
    if (auto found = std::dynamic_pointer_cast<Parametrizations>(child)) return found;
  }
  return nullptr;
}

std::vector<Parametrizations::Found> Parametrizations::all_under(torch::nn::Module& root) {
  std::vector<Found> all;
  if (parametrized_modules.load(std::memory_order_relaxed) == 0) return all;
  std::vector<std::pair<torch::nn::Module*, size_t>> modules{{&root, 0}};
  absl::flat_hash_set<const torch::nn::Module*> seen;
  for (size_t next = 0; next < modules.size(); ++next) {
    const auto [module, depth] = modules[next];
    for (const auto& child : module->children()) {
      if (auto found = std::dynamic_pointer_cast<Parametrizations>(child)) {
        all.push_back({module->as<Hookable>(), std::move(found), depth});
      } else if (child && seen.insert(child.get()).second) {
        modules.emplace_back(child.get(), depth + 1);
      }
    }
  }
  return all;
}

std::shared_ptr<ParametrizationList> Parametrizations::list(const std::string& name) const {
  const auto lists = named_children();
  return lists.contains(name) ? std::static_pointer_cast<ParametrizationList>(lists[name])
                              : nullptr;
}

void Parametrizations::repeat_on(Hookable& copy) const {
  for (const std::string& name : named_children().keys()) {
    const auto theirs = of(copy);
    const auto begun = theirs ? theirs->list(name) : nullptr;
    const auto steps = list(name)->steps;
    // A stock layer's clone() has filled the parameter from the last original.
    if (const at::Tensor* weight = begun ? nullptr : StockMembers::parameters(copy).find(name);
        weight != nullptr && weight->sizes() != list(name)->sizes) {
      weight->set_data(at::randn(list(name)->sizes, weight->options()));
    }
    for (size_t i = 0; i < steps.size(); ++i) {
      if (!begun || i >= begun->steps.size()) {
        parametrize(copy, name, steps[i]->rebuild());
      } else if (begun->steps[i]->name() == steps[i]->name()) {
        // A load may have changed those of the constructor's.
        HookState options;
        steps[i]->save_options(options);
        begun->steps[i]->load_options(options);
      }
    }
  }
}

std::map<std::string, Steps> parametrizations_of(const torch::nn::Module& module) {
  std::map<std::string, Steps> steps;
  if (const auto all = Parametrizations::of(module)) {
    for (const std::string& name : all->named_children().keys()) {
      steps[name] = all->list(name)->steps;
    }
  }
  return steps;
}

NamedTypes<std::shared_ptr<Parametrization> (*)()>& parametrization_types() {
  static auto* const types = new NamedTypes<std::shared_ptr<Parametrization> (*)()>;
  return *types;
}

bool register_parametrization_type(std::string name, const std::type_info& type,
                                   std::shared_ptr<Parametrization> (*make)()) {
  parametrization_types().add({std::move(name), &type, make});
  return true;
}

}  // namespace tenter::detail
