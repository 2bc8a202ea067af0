#include "module/tools/parametrized.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "dispatch/hook_barrier.h"
#include "module/tools/uncomputed.h"

namespace tenter {
namespace detail {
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

std::vector<std::pair<Hookable*, std::shared_ptr<Parametrizations>>> Parametrizations::all_under(
    torch::nn::Module& root) {
  std::vector<std::pair<Hookable*, std::shared_ptr<Parametrizations>>> all;
  if (parametrized_modules.load(std::memory_order_relaxed) == 0) return all;
  std::vector<torch::nn::Module*> modules{&root};
  absl::flat_hash_set<const torch::nn::Module*> seen;
  for (size_t next = 0; next < modules.size(); ++next) {
    for (const auto& child : modules[next]->children()) {
      if (auto found = std::dynamic_pointer_cast<Parametrizations>(child)) {
        all.emplace_back(modules[next]->as<Hookable>(), std::move(found));
      } else if (child && seen.insert(child.get()).second) {
        modules.push_back(child.get());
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
    if (const at::Tensor* weight = begun ? nullptr : Access::parameters(copy).find(name);
        weight != nullptr && weight->sizes() != list(name)->sizes) {
      weight->set_data(at::randn(list(name)->sizes, weight->options()));
    }
    for (size_t i = begun ? begun->steps.size() : 0; i < steps.size(); ++i) {
      parametrize(copy, name, steps[i]->rebuild());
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

}  // namespace detail

// Owns one module's members until it is destroyed.
class CachedParametrizations::Hold {
 public:
  Hold(Hookable& module, std::shared_ptr<detail::Parametrizations> state)
      : module_(module), state_(std::move(state)), lock_(state_->mutex) {
    state_->holder = std::this_thread::get_id();
  }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() {
    for (const auto& list : state_->named_children()) {
      detail::Access::parameter_member(module_, list.key())->reset();
    }
    state_->holder = std::thread::id();
  }

 private:
  Hookable& module_;
  std::shared_ptr<detail::Parametrizations> state_;
  std::scoped_lock<std::mutex> lock_;
};

CachedParametrizations::CachedParametrizations(torch::nn::Module& root) {
  auto all = detail::Parametrizations::all_under(root);
  if (all.empty()) return;
  const auto is_held = [](const auto& item) {
    return item.second->holder == std::this_thread::get_id();
  };
  // An outer call's values stand, unless they lack a history that this call needs.
  const bool needs_grad = at::GradMode::is_enabled() && !detail::HookBarrier::active();
  std::erase_if(all, [&](const auto& item) {
    return is_held(item) && (item.second->computed_with_grad || !needs_grad);
  });

  // All threads lock in one order, and compute in the tree's, which fixes the random numbers.
  auto by_address = all;
  std::ranges::sort(by_address);
  for (const auto& item : by_address) {
    if (!is_held(item)) holds_.push_back(std::make_unique<Hold>(*item.first, item.second));
  }
  for (const auto& [module, state] : all) {
    for (const auto& list : state->named_children()) {
      *detail::Access::parameter_member(*module, list.key()) =
          static_cast<detail::ParametrizationList&>(**list).value();
    }
    state->computed_with_grad = at::GradMode::is_enabled();
  }
}

CachedParametrizations::~CachedParametrizations() = default;

}  // namespace tenter
