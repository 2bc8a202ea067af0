#include "dispatch/watched_tree.h"

#include <absl/strings/str_join.h>

#include "hooks/access.h"

namespace tenter::detail {

std::shared_ptr<const torch::nn::Module> WatchedTree::Node::pin() const {
  if (has_owner) return owner.lock();
  const std::scoped_lock lock(edit_mutex());
  if (table && table->owner() != module) return nullptr;
  return {std::shared_ptr<void>(), module};
}

WatchedTree::~WatchedTree() {
  const std::scoped_lock lock(edit_mutex());
  if (global_) global_table()->watchers.unsubscribe(*global_);
  for (const auto& [module, subscription] : stock_) unsubscribe_from_stock(module, subscription);
  for (const Node& node : nodes_) {
    if (node.table) node.table->watchers.unsubscribe(node.subscription);
  }
}

void WatchedTree::add(const torch::nn::Module& root, Admit admit) {
  const auto add_one = [&](const torch::nn::Module& module, size_t parent, const std::string& key) {
    const auto* hookable = module.as<Hookable>();
    const auto table = hookable != nullptr ? table_of(*hookable) : nullptr;
    // A table is held here, so unlike a module's its address cannot come back as another's.
    if (!seen_.insert(table ? static_cast<const void*>(table.get()) : &module).second) return;
    follow_adopted(module);
    const auto owner = module.weak_from_this();
    const std::scoped_lock lock(edit_mutex());
    if (table) table->settle_name(*hookable);
    nodes_.push_back({parent, key, module.name(), &module, owner, !owner.expired(), table});
    if (const torch::nn::Module& body = body_of(module); !table || &body != &module) {
      stock_.emplace_back(&body, subscribe_to_stock(&body, watcher_, nodes_.size() - 1));
    }
    if (!table) return;
    nodes_.back().subscription = table->watchers.subscribe(watcher_, nodes_.size() - 1);
    admit(*table, nodes_.size() - 1);
  };
  size_t next = nodes_.size();
  for (add_one(root, next, ""); next < nodes_.size(); ++next) {
    for (const auto& child : nodes_[next].module->named_children()) {
      if (*child) add_one(**child, next, child.key());
    }
  }
}

void WatchedTree::add_global_hooks(Admit admit) {
  HookTable& table = *global_table();
  const std::scoped_lock lock(edit_mutex());
  global_ = table.watchers.subscribe(watcher_, kGlobal);
  admit(table, kGlobal);
}

bool WatchedTree::was_always_sealed(size_t label) const {
  const Node& node = nodes_[label];
  const std::scoped_lock lock(edit_mutex());
  return node.table ? node.table->watchers.sealed_before(watcher_)
                    : stock_is_sealed_before(node.module, watcher_);
}

std::string WatchedTree::describe(size_t label) const {
  std::vector<std::string> keys;
  size_t root = label;
  for (; nodes_[root].parent != root; root = nodes_[root].parent) keys.push_back(nodes_[root].key);
  std::string top = (root == 0 ? "" : "an unregistered ") + nodes_[root].type_name;
  if (keys.empty()) return top;
  return c10::str('"', absl::StrJoin(keys.rbegin(), keys.rend(), "."), "\" (",
                  nodes_[label].type_name, ") in ", top);
}

std::string WatchedTree::describe(Change change, size_t label) const {
  if (label == kGlobal) return "a global hook was registered";
  const std::string module = describe(label);
  switch (change) {
    case Change::kHook:
      return "a hook was registered on " + module;
    case Change::kMode:
      return "the training mode of " + module + " changed";
    case Change::kConversion:
      return "to() was called on " + module;
    case Change::kLoad:
      return "a checkpoint was loaded into " + module;
    case Change::kChildren:
      return "the children of " + module + " were edited";
    case Change::kParametrization:
      return "the parametrizations of " + module + " were edited";
    case Change::kTie:
      return "a weight of " + module + " was tied to another";
    case Change::kHolder:
      return "a holder of " + module + " was assigned to or moved from";
    case Change::kLayer:
      return "the layer inside " + module + " was edited";
    case Change::kAssignment:
      return module + " was assigned to";
    case Change::kMove:
      return module + " was moved from";
    case Change::kDestruction:
      break;
  }
  return module + " was destroyed";
}

}  // namespace tenter::detail
