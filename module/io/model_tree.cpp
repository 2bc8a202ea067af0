#include "module/io/model_tree.h"

#include <algorithm>

#include "hooks/hook_table.h"
#include "hooks/paths.h"
#include "hooks/tied_weights.h"
#include "module/io/formats/text.h"
#include "module/io/wording.h"

namespace tenter::io {
namespace {

Places children_first(const Places& parents_first) {
  Places order;
  Places open;
  for (const Place& place : parents_first) {
    for (; !open.empty() && !place.path.starts_with(prefix_of(open.back().path)); open.pop_back()) {
      order.push_back(open.back());
    }
    open.push_back(place);
  }
  order.insert(order.end(), open.rbegin(), open.rend());
  return order;
}

}  // namespace

// Saving leaves a model as it is, but its state-dict hooks get their modules like any others.
Places tenter_modules(const torch::nn::Module& root) {
  Places places;
  detail::for_each_path(const_cast<torch::nn::Module&>(root),
                        [&](const std::string& path, torch::nn::Module& module) {
                          if (auto* hookable = module.as<Hookable>()) {
                            places.push_back({path, hookable});
                          }
                        });
  return places;
}

StateDict model_tensors(const torch::nn::Module& root) {
  StateDict tensors;
  const auto add = [&](const std::string& path, const torch::nn::Module& module) {
    for (const auto& own : {module.named_parameters(false), module.named_buffers(false),
                            detail::tied_weights(module)}) {
      for (const auto& item : own) {
        TORCH_CHECK(tensors.emplace(join_path(path, item.key()), *item).second,
                    "tenter: ", name_module(path, module),
                    " has both a parameter and a buffer named ", quote(item.key()),
                    ". Rename one.");
      }
    }
  };
  detail::for_each_path(const_cast<torch::nn::Module&>(root), add);
  return tensors;
}

bool has_state_dict_hooks(const Places& places, detail::Role role) {
  return std::ranges::any_of(places, [&](const Place& place) {
    const auto lists = detail::table_of(*place.module)->lists();
    return lists && !(*lists)[role].empty();
  });
}

void run_state_dict_hooks(const Places& places, detail::Role role, StateDict& tensors,
                          IncompatibleKeys& keys) {
  const bool is_post = role == detail::Role::kStateDictPost || role == detail::Role::kLoadPost;
  for (const Place& place : is_post ? children_first(places) : places) {
    const auto lists = detail::table_of(*place.module)->lists();
    if (!lists) continue;
    const std::string prefix = prefix_of(place.path);
    StateDictCall call{*place.module, prefix, tensors, keys};
    for (const auto& entry : (*lists)[role]) {
      if (const detail::HookEntry::Use use(*entry); use) {
        std::get<StateDictHook>(use.action())(call);
      }
    }
  }
}

}  // namespace tenter::io
