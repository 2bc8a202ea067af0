#include "hooks/captures.h"

#include "hooks/access.h"
#include "hooks/stock_members.h"

namespace tenter::detail {

Captures::Captures(
    std::vector<at::Tensor> tensors,
    const std::vector<std::pair<torch::nn::Module*, const torch::nn::Module*>>& modules)
    : tensors_(std::move(tensors)) {
  for (const auto& [copy, source] : modules) {
    modules_.push_back(source);
    if (&body_of(*source) != source) modules_.push_back(&body_of(*source));
  }
  for (size_t part = 0; part < tensors_.size() + modules_.size(); ++part) {
    owners_before_.push_back(owners_of(part));
  }
}

void Captures::note_copy(const Hookable& owner, HookEntry& hook) {
  hooks_.emplace_back(&owner, hook.shared_from_this());
}

void Captures::refuse_any() const {
  for (size_t part = 0; !hooks_.empty() && part < owners_before_.size(); ++part) {
    if (owners_of(part) == owners_before_[part]) continue;
    for (const auto& [owner, hook] : hooks_) {
      TORCH_CHECK(!holds(*hook, part), "tenter: cannot clone a hook on ", owner->name(),
                  ": expected one that can be pointed at the copy, but it has captured the "
                  "original's ",
                  describe(part),
                  ". Reach that through call.module(), make the hook a struct with "
                  "TENTER_REGISTER_HOOK, or leave it out of clones with {.transient = true}.");
    }
  }
}

int64_t Captures::owners_of(size_t part) const {
  return part < tensors_.size() ? static_cast<int64_t>(tensors_[part].use_count())
                                : modules_[part - tensors_.size()]->weak_from_this().use_count();
}

// Calls on other threads take and drop owners too, but not in step with this.
bool Captures::holds(HookEntry& hook, size_t part) const {
  constexpr int64_t kRounds = 8;
  for (int64_t count = 1; count <= kRounds; ++count) {
    std::vector<Action> copies(count, hook.copy_of_action());
    const int64_t with_copies = owners_of(part);
    copies.clear();
    if (with_copies - owners_of(part) < count) return false;
  }
  return true;
}

std::string Captures::describe(size_t part) const {
  if (part >= tensors_.size()) return modules_[part - tensors_.size()]->name();
  for (const torch::nn::Module* module : modules_) {
    for (const auto* dict : {&StockMembers::parameters(*module), &StockMembers::buffers(*module)}) {
      for (const auto& item : *dict) {
        if (item->is_same(tensors_[part]))
          return c10::str('"', item.key(), "\" of ", module->name());
      }
    }
  }
  return "tensor";
}

}  // namespace tenter::detail
