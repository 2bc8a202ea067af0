#include <tenter/seal.h>

#include "dispatch/trace.h"
#include "dispatch/watched_tree.h"

namespace tenter {

class Seal::State final : public detail::Watcher {
 public:
  bool seals() const override { return true; }

  void permit(detail::Change change, size_t label) const override {
    const auto refuse = [&](const char* what, size_t module) {
      TORCH_CHECK(false, "tenter: cannot ", what, " while ", tree.describe(module),
                  " is sealed. Destroy the Seal, or the stream that holds it, first.");
    };
    if (label == detail::WatchedTree::kGlobal) refuse("register a global hook", 0);
    if (change == detail::Change::kHook) refuse("register a hook", label);
    // These two could bring in a module that has hooks, or that is open to them.
    if (change == detail::Change::kChildren) refuse("edit its children", label);
    if (change == detail::Change::kAssignment) refuse("assign to it", label);
  }

  detail::WatchedTree tree{*this};
};

Seal::Seal() = default;
Seal::Seal(Seal&& other) noexcept = default;
Seal& Seal::operator=(Seal&& other) noexcept = default;
Seal::~Seal() = default;

Seal seal(const torch::nn::Module& root, const std::function<void()>& example) {
  Seal result;
  result.state_ = std::make_unique<Seal::State>();
  detail::WatchedTree& tree = result.state_->tree;
  const auto admit = [&](const detail::HookTable& table, size_t label) {
    TORCH_CHECK(!table.has_hooks(), "tenter::seal: expected no hooks, but ",
                label == detail::WatchedTree::kGlobal
                    ? "a global one would run on " + tree.describe(0)
                    : tree.describe(label) + " has some",
                ". Remove them first.");
  };
  tree.add(root, admit);
  tree.add_global_hooks(admit);
  if (example) {
    const detail::Trace trace([&](const Hookable& module) { tree.add(module, admit); });
    example();
  }
  return result;
}

}  // namespace tenter
