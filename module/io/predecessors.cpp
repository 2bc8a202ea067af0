#include "module/io/predecessors.h"

#include <map>

#include "hooks/named_types.h"
#include "module/io/stored_state.h"

namespace tenter::io {
namespace {

using Likeness = std::tuple<std::string, uint8_t, StoredState>;

// Tensors do not count.
Likeness likeness_of(const StoredHook& hook, bool with_state) {
  StoredState state = with_state ? hook.state : StoredState();
  std::erase_if(state,
                [](const auto& item) { return std::holds_alternative<TensorName>(item.second); });
  return {hook.type, hook.kind, std::move(state)};
}

}  // namespace

std::vector<std::shared_ptr<detail::HookEntry>> find_predecessors(
    const Hookable& module, const std::vector<StoredHook>& hooks) {
  std::vector<std::shared_ptr<detail::HookEntry>> predecessors(hooks.size());
  const auto lists = detail::table_of(module)->lists();
  if (!lists || hooks.empty()) return predecessors;
  std::vector<std::pair<StoredHook, std::shared_ptr<detail::HookEntry>>> present;
  for (const detail::HookList& list : lists->by_role) {
    for (const auto& entry : list) {
      const auto state = saved_state(*entry);
      if (!state) continue;
      present.emplace_back(
          StoredHook{.type = detail::hook_types().find(*entry->type)->name,
                     .kind = static_cast<uint8_t>(entry->role),
                     .state = store_state(
                         *state, [](const at::Tensor& /*tensor*/) { return TensorName(); })},
          entry);
    }
  }
  for (const bool with_state : {true, false}) {
    std::multimap<Likeness, std::shared_ptr<detail::HookEntry>*> unclaimed;
    for (auto& [hook, entry] : present) {
      if (entry) unclaimed.emplace(likeness_of(hook, with_state), &entry);
    }
    for (size_t i = 0; i < hooks.size(); ++i) {
      const Likeness wanted = likeness_of(hooks[i], with_state);
      const auto first = unclaimed.lower_bound(wanted);
      if (predecessors[i] || first == unclaimed.end() || first->first != wanted) continue;
      predecessors[i] = std::move(*unclaimed.extract(first).mapped());
    }
  }
  return predecessors;
}

}  // namespace tenter::io
