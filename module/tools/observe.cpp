#include "module/tools/observe.h"

#include <absl/container/flat_hash_set.h>

#include "hooks/hook_table.h"
#include "hooks/paths.h"

namespace tenter {

Observation observe(torch::nn::Module& root, TreeObserver observer) {
  return detail::observe(root, std::move(observer), /*traced=*/false);
}

Observation detail::observe(torch::nn::Module& root, TreeObserver observer, bool traced) {
  const auto shared = std::make_shared<const TreeObserver>(std::move(observer));
  Observation observation;
  absl::flat_hash_set<const Hookable*> seen;
  detail::for_each_path(root, [&](const std::string& path, torch::nn::Module& candidate) {
    auto* module = candidate.as<Hookable>();
    if (module == nullptr || !seen.insert(module).second) return;
    const auto with_path = [&](auto callback) {
      return [shared, path, callback](const Call& call) {
        if (const auto& function = (*shared).*callback) function(path, call);
      };
    };
    observation.observers.emplace_back(table_of(*module)->add(
        Role::kObserver,
        Observer{with_path(&TreeObserver::before), with_path(&TreeObserver::after)},
        {.transient = true, .traced = traced}));
  });
  TORCH_CHECK(!seen.empty(), "tenter::observe: expected a tenter module in ", root.name(),
              ", but all are stock ones, whose calls cannot be seen. Use their tenter::nn names.");
  return observation;
}

}  // namespace tenter
