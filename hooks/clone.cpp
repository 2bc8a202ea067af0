// A clone is built first, by constructors. Then one walk over both trees gives it the source's
// state, and last come the hooks, which may hold any of its tensors.
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_join.h>
#include <tenter/clone.h>

#include <algorithm>

#include "hooks/access.h"
#include "hooks/captures.h"
#include "hooks/clone_tensors.h"
#include "hooks/hook_table.h"
#include "hooks/member_bytes.h"
#include "hooks/named_types.h"
#include "hooks/stock_members.h"
#include "hooks/tied_weights.h"

namespace tenter {
namespace detail {
namespace {

template <class Value>
void check_same_keys(const torch::OrderedDict<std::string, Value>& copy,
                     const torch::OrderedDict<std::string, Value>& source,
                     const std::string& module) {
  const auto in_copy = [&](const auto& item) { return copy.contains(item.key()); };
  TORCH_CHECK(copy.size() == source.size() && std::ranges::all_of(source, in_copy),
              "tenter: cannot clone ", module, ": it holds {", absl::StrJoin(source.keys(), ", "),
              "}, but a newly built one holds {", absl::StrJoin(copy.keys(), ", "),
              "}. Register everything in the constructor.");
}

// After `model->fc = other`, a copy of the registered child is not what the source calls.
void check_same_members(const torch::nn::Module& copy, const torch::nn::Module& source) {
  if (typeid(body_of(copy)) != typeid(body_of(source))) return;
  for (const auto& child : StockMembers::children(source)) {
    if (!*child) continue;
    const auto ours = members_holding(copy, *StockMembers::children(copy)[child.key()]);
    const auto theirs = members_holding(source, **child);
    TORCH_CHECK(ours.empty() || std::ranges::find_first_of(ours, theirs) != ours.end(),
                "tenter: cannot clone ", source.name(), ": the member for \"", child.key(),
                "\" does not hold the module that is registered under that name. Change both "
                "together: member = replace_module(name, other).");
  }
}

// A stock layer prints its options, which may have changed since its parent built it.
void copy_stock_options(torch::nn::Module& copy, const torch::nn::Module& source) {
  if (source.name().starts_with("torch::nn::") && StockMembers::children(source).is_empty() &&
      c10::str(copy) != c10::str(source)) {
    StockMembers::assign_clone(copy, source);
  }
}

// A stock parent registers a child, and has it in a member or a list.
constexpr int64_t kOwnersForEachPlace = 2;

// A stock parent clones each child on its own, and tells it nothing. So a module that it holds in
// two places sees only that it is cloned again, while the last copy has fewer places than itself.
void warn_if_split(torch::nn::Module& copy, const torch::nn::Module& source) {
  const auto* const hookable = source.as<Hookable>();
  if (hookable == nullptr) return;
  std::weak_ptr<torch::nn::Module> earlier = copy.weak_from_this();
  {
    const std::scoped_lock lock(edit_mutex());
    earlier.swap(table_of(*hookable)->latest_clone);
  }
  const int64_t owners = earlier.use_count();
  if (owners < kOwnersForEachPlace || earlier.lock().get() == &copy ||
      source.weak_from_this().use_count() < owners + kOwnersForEachPlace) {
    return;
  }
  TORCH_WARN("tenter: a ", source.name(),
             " that is held in several places was cloned twice. If that was the clone() of a stock "
             "parent, the copy has two modules where the model shares one. Call "
             "tenter::clone(*model) instead.");
}

class Cloning {
 public:
  Cloning(const torch::nn::Module& root, const std::optional<at::Device>& device, bool is_part)
      : device_(device), tensors_(device, is_part) {
    survey(root);
    outer_ = std::exchange(innermost, this);
  }
  Cloning(const Cloning&) = delete;
  Cloning& operator=(const Cloning&) = delete;
  ~Cloning() { innermost = outer_; }

  // The clone under way on this thread that `source` is a part of, if any.
  static Cloning* of(const torch::nn::Module& source) {
    return innermost != nullptr && innermost->parents_.contains(&source) ? innermost : nullptr;
  }

  // Builds a shared module once.
  std::shared_ptr<torch::nn::Module> build_part(
      const torch::nn::Module& source,
      const std::function<std::shared_ptr<torch::nn::Module>()>& build) {
    if (const auto found = shared_copies_.find(&source);
        found != shared_copies_.end() && found->second) {
      return found->second;
    }
    auto copy = build();
    note_built(*copy, source);
    return copy;
  }

  void note_built(torch::nn::Module& copy, const torch::nn::Module& source) {
    built_.emplace_back(copy.weak_from_this(), &source);
    if (!any_shared_) return;
    for (std::vector<Pair> pending{{&copy, &source}}; !pending.empty();) {
      const auto [to, from] = pending.back();
      pending.pop_back();
      if (parents_[from] > 1 && !shared_copies_.emplace(from, to->weak_from_this().lock()).second)
        continue;
      for (const auto& child : StockMembers::children(*from)) {
        const auto* const namesake = StockMembers::children(*to).find(child.key());
        if (*child && namesake != nullptr && *namesake && typeid(**namesake) == typeid(**child)) {
          pending.emplace_back(namesake->get(), child->get());
        }
      }
    }
  }

  void finish(torch::nn::Module& copy, const torch::nn::Module& source) {
    fill_tree(copy, source);
    // A constructor may have cloned a part, and kept that without registering it.
    std::vector<std::shared_ptr<torch::nn::Module>> unregistered;
    for (size_t i = 0; i < built_.size(); ++i) {  // NOLINT(modernize-loop-convert): it may grow.
      const auto part = built_[i].first.lock();
      if (!part || sources_.contains(part.get())) continue;
      unregistered.push_back(part);
      fill_tree(*part, *built_[i].second);
    }
    for (const auto& [to, from] : filled_) tensors_.repeat_ties(*to, *from);
    Captures captures(tensors_.copied(), filled_);
    for (const auto& [to, from] : filled_) {
      // train() spreads, also to a shared child that had its mode already.
      StockMembers::is_training(body_of(*to)) = from->is_training();
      if (const auto* hookable = from->as<Hookable>())
        copy_hooks(*to->as<Hookable>(), *hookable, captures);
    }
    captures.refuse_any();
  }

 private:
  using Pair = std::pair<torch::nn::Module*, const torch::nn::Module*>;

  void survey(const torch::nn::Module& root) {
    parents_[&root] = 1;
    for (std::vector pending{&root}; !pending.empty();) {
      const torch::nn::Module& module = *pending.back();
      pending.pop_back();
      follow_adopted(module);
      for (const auto& item : StockMembers::parameters(module)) tensors_.survey(*item);
      for (const auto& item : StockMembers::buffers(module)) tensors_.survey(*item);
      for (const auto& item : tied_weights(module)) tensors_.survey(*item);
      if (const auto* hookable = module.as<Hookable>()) note_hook_tensors(*hookable);
      for (const auto& child : StockMembers::children(module)) {
        if (!*child) continue;
        if (++parents_[child->get()] == 1) {
          pending.push_back(child->get());
        } else {
          any_shared_ = true;
        }
      }
    }
  }

  void note_hook_tensors(const Hookable& module) {
    table_of(module)->settle_name(module);
    const auto lists = table_of(module)->lists();
    if (!lists) return;
    for (const HookList& list : lists->by_role) {
      for (const auto& entry : list) {
        const HookState state = saved_state(*entry).value_or(HookState());
        for (const auto& [key, value] : state.values()) {
          const auto* const tensor = std::get_if<at::Tensor>(&value);
          if (tensor == nullptr) continue;
          held_by_hooks_.insert(tensor->unsafeGetTensorImpl());
          tensors_.survey(*tensor);
        }
      }
    }
  }

  void fill_tree(torch::nn::Module& copy, const torch::nn::Module& source) {
    for (std::vector<Pair> pending{{&copy, &source}}; !pending.empty();) {
      const auto [to, from] = pending.back();
      pending.pop_back();
      const auto [earlier, is_new] = sources_.emplace(to, from);
      TORCH_CHECK(earlier->second == from, "tenter: cannot clone ", source.name(),
                  ": a newly built one has the same ", to->name(),
                  " in two places where it has two. Build it in rebuild() as it is now.");
      if (!is_new) continue;
      if (to != from) {
        copy_structure(*to, *from);
        if (to->is_training() != from->is_training()) to->train(from->is_training());
        filled_.emplace_back(to, from);
      }
      tensors_.fill(*to, *from);
      const ModuleDict& children = StockMembers::children(*from);
      for (size_t i = children.size(); i-- > 0;) {
        if (!*children[i]) continue;
        pending.emplace_back(StockMembers::children(*to)[children[i].key()].get(),
                             children[i]->get());
      }
    }
  }

  void copy_structure(torch::nn::Module& copy, const torch::nn::Module& source) {
    follow_adopted_in_time(copy);
    if (const auto* hookable = source.as<Hookable>()) {
      TORCH_CHECK(copy.as<Hookable>(), "tenter: cannot clone ", source.name(), " into ",
                  copy.name(),
                  ", which cannot hold its hooks. Build the same tenter module in both.");
      Access::copy_settings(*copy.as<Hookable>(), *hookable, device_);
    }
    TORCH_CHECK(Access::kind_of(copy) == Access::kind_of(source), "tenter: cannot clone ",
                source.name(), ", because a newly built parent has a ", copy.name(),
                " in its place. Build it in rebuild() as it is now.");
    if (source.as<Hookable>() == nullptr && copy.as<Hookable>() == nullptr)
      copy_stock_options(copy, source);
    add_later_registrations(copy, source);
    for (const auto& child : source.children()) {
      const auto* const attachment = dynamic_cast<const Attachment*>(child.get());
      if (attachment != nullptr) attachment->repeat_on(*copy.as<Hookable>());
    }
    TensorDict untied = copy.named_parameters(false);
    for (const auto& tied : tied_weights(source)) {
      if (untied.contains(tied.key())) untied.erase(tied.key());
    }
    check_same_keys(untied, source.named_parameters(false), source.name());
    check_same_keys(copy.named_buffers(false), source.named_buffers(false), source.name());
    check_same_keys(StockMembers::children(copy), StockMembers::children(source), source.name());
    check_same_members(copy, source);
    // An optimizer's state may go by position.
    reorder(StockMembers::parameters(copy), StockMembers::parameters(source).keys());
    reorder(StockMembers::buffers(copy), StockMembers::buffers(source).keys());
    reorder(StockMembers::children(copy), StockMembers::children(source).keys());
  }

  // Only those that no member has to hold: a hook reads them, or the module has no such members.
  void add_later_registrations(torch::nn::Module& copy, const torch::nn::Module& source) {
    const auto* const hookable = source.as<Hookable>();
    const bool any = hookable != nullptr &&
                     (hookable->adopted() != nullptr || !Access::has_user_members(*hookable));
    const auto is_held = [&](const at::Tensor& tensor) {
      return held_by_hooks_.contains(tensor.unsafeGetTensorImpl());
    };
    const auto add_tensors = [&](TensorDict& ours, const TensorDict& theirs) {
      for (const auto& item : theirs) {
        if (!ours.contains(item.key()) && (any || is_held(*item))) {
          ours.insert(item.key(), item->variable_data());
        }
      }
    };
    add_tensors(StockMembers::parameters(copy), source.named_parameters(false));
    add_tensors(StockMembers::buffers(copy), source.named_buffers(false));
    for (const auto& child : StockMembers::children(source)) {
      if (!*child || StockMembers::children(copy).contains(child.key()) ||
          (*child)->as<Attachment>() != nullptr) {
        continue;
      }
      if (any || std::ranges::any_of((*child)->parameters(), is_held)) {
        StockMembers::children(copy).insert(
            child.key(), build_part(**child, [&] { return (*child)->clone(device_); }));
      }
    }
  }

  void copy_hooks(Hookable& copy, const Hookable& source, Captures& captures) {
    tensors_.repeat_member_ties(copy, source);
    HookTable& table = *table_of(copy);
    table.order_edited = table_of(source)->order_edited;
    table.assign(*table_of(source), /*rebuilt=*/true, [&](HookEntry& hook, HookEntry* twin) {
      if (!is_savable(hook)) captures.note_copy(source, hook);
      return tensors_.copy_action(hook, twin);
    });
  }

  static inline thread_local Cloning* innermost = nullptr;

  Cloning* outer_ = nullptr;
  std::optional<at::Device> device_;
  // For each of the source's modules, how often it is registered.
  absl::flat_hash_map<const torch::nn::Module*, size_t> parents_;
  bool any_shared_ = false;
  absl::flat_hash_set<const void*> held_by_hooks_;
  absl::flat_hash_map<const torch::nn::Module*, std::shared_ptr<torch::nn::Module>> shared_copies_;
  std::vector<std::pair<std::weak_ptr<torch::nn::Module>, const torch::nn::Module*>> built_;
  absl::flat_hash_map<const torch::nn::Module*, const torch::nn::Module*> sources_;  // By copy.
  std::vector<Pair> filled_;
  ClonedTensors tensors_;
};

}  // namespace

std::shared_ptr<torch::nn::Module> clone_with(
    const torch::nn::Module& source, const std::optional<at::Device>& device,
    const std::function<std::shared_ptr<torch::nn::Module>()>& build, bool is_whole) {
  if (Cloning* const whole = Cloning::of(source)) return whole->build_part(source, build);
  const bool may_be_part = !is_whole && source.weak_from_this().use_count() >= kOwnersForEachPlace;
  Cloning cloning(source, device, may_be_part);
  auto copy = build();
  cloning.finish(*copy, source);
  if (may_be_part) warn_if_split(*copy, source);
  return copy;
}

}  // namespace detail

std::shared_ptr<Hookable> Hookable::rebuild() const {
  TORCH_CHECK(false, "tenter: cannot clone ", name(),
              ", because it does not say how to build another. Override rebuild() to return a new "
              "one, made with the same constructor arguments.");
}

std::shared_ptr<torch::nn::Module> Hookable::clone(const std::optional<at::Device>& device) const {
  return detail::clone_with(*this, device, [&] {
    std::shared_ptr<Hookable> copy = rebuild();
    const Hookable* const built = copy.get();
    TORCH_CHECK(built != nullptr && built != this && typeid(*built) == typeid(*this),
                "tenter: expected rebuild() to return a new ", name(), ", but got ",
                built == nullptr ? "null"
                : built == this  ? "the same one"  // NOLINT(*-nested-conditional-operator)
                                 : built->name(),
                ". Override it in every subclass that is cloned.");
    return copy;
  });
}

void Hookable::clone_(torch::nn::Module& other, const std::optional<at::Device>& device) {
  if (this == &other) return;
  if (detail::Cloning* const whole = detail::Cloning::of(other)) {
    return whole->note_built(*this, other);
  }
  detail::Cloning(other, device, /*is_part=*/true).finish(*this, other);
  detail::warn_if_split(*this, other);
}

}  // namespace tenter
