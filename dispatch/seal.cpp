#include <tenter/seal.h>

#include "dispatch/trace.h"
#include "dispatch/watched_tree.h"

namespace tenter {

class Seal::State final : public detail::Watcher {
 public:
  explicit State(detail::SealFor holder) : holder_(holder) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() override {  // NOLINT(bugprone-exception-escape): only if memory runs out.
    if (holder_ != detail::SealFor::kStream) return;
    streamed_.tables.push_back(detail::global_table());
    for (const detail::WatchedTree::Node& node : tree_.nodes()) {
      if (node.table) streamed_.tables.push_back(node.table);
    }
  }

  detail::WatchedTree& tree() { return tree_; }

  bool seals() const override { return true; }
  bool streams() const override { return holder_ == detail::SealFor::kStream; }

  void permit(detail::Change change, size_t label) const override {
    const auto refuse = [&](const char* what, size_t module) {
      TORCH_CHECK(false, "tenter: cannot ", what, " while ", tree_.describe(module),
                  " is sealed. Destroy the Seal, or the stream that holds it, first.");
    };
    if (label == detail::WatchedTree::kGlobal) refuse("register a global hook", 0);
    if (change == detail::Change::kHook) refuse("register a hook", label);
    // These two could bring in a module that has hooks, or that is open to them.
    if (change == detail::Change::kChildren) refuse("edit its children", label);
    if (change == detail::Change::kAssignment) refuse("assign to it", label);
  }

 private:
  struct StreamedTables {
    ~StreamedTables() {  // NOLINT(bugprone-exception-escape): only if memory runs out.
      for (const auto& table : tables) table->remove_due_hooks();
    }
    std::vector<std::shared_ptr<detail::HookTable>> tables;
  };

  detail::SealFor holder_;
  StreamedTables streamed_;
  // Last, so that it unsubscribes before the rest is destroyed.
  detail::WatchedTree tree_{*this};
};

Seal::Seal() = default;
Seal::Seal(Seal&& other) noexcept = default;
Seal& Seal::operator=(Seal&& other) noexcept = default;
Seal::~Seal() = default;

Seal detail::seal(SealFor holder, const torch::nn::Module& root,
                  const std::function<void()>& example) {
  Seal result;
  result.state_ = std::make_unique<Seal::State>(holder);
  WatchedTree& tree = result.state_->tree();
  const auto admit = [&](const HookTable& table, size_t label) {
    const auto where = [&] {
      return label == WatchedTree::kGlobal ? "a global hook would run on " + tree.describe(0)
                                           : tree.describe(label) + " has hooks";
    };
    TORCH_CHECK(holder == SealFor::kStream || !table.has_hooks(),
                "tenter::seal: expected no hooks, but ", where(), ". Remove them first.");
    TORCH_CHECK(!table.has_untraced_hooks(), "tenter: a stream runs only traced hooks, but ",
                where(), ". Remove them, or register them with {.traced = true}.");
  };
  tree.add(root, admit);
  tree.add_global_hooks(admit);
  if (example) {
    const Trace trace([&](const Hookable& module) { tree.add(module, admit); });
    example();
  }
  return result;
}

Seal seal(const torch::nn::Module& root, const std::function<void()>& example) {
  return detail::seal(detail::SealFor::kUser, root, example);
}

}  // namespace tenter
