// The hook lists of one module, or the global ones.
#pragma once

#include <absl/functional/function_ref.h>
#include <tenter/hookable.h>

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "hooks/hook_entry.h"
#include "hooks/spin_lock.h"
#include "hooks/watchers.h"

namespace tenter::detail {

struct HookLists {
  HookList& operator[](Role role) { return by_role[static_cast<size_t>(role)]; }
  const HookList& operator[](Role role) const { return by_role[static_cast<size_t>(role)]; }

  bool has_untraced_hooks() const;

  std::array<HookList, kRoles> by_role;
};

struct NewHook {
  Role role;
  Action action;
  HookOptions options;
  std::shared_ptr<HookEntry> predecessor;  // If any, its handles pass to the new hook.
};

// In the global flags: some thread wants to know which modules a call reaches.
inline constexpr uint8_t kTracingFlag = flag_of(Role::kSubstitute) << 1U;

class HookTable : public std::enable_shared_from_this<HookTable> {
 public:
  HookTable(Hookable* owner, CallFlags* flags) : owner_(owner), flags_(flags) {}

  HookHandle add(Role role, Action action, HookOptions options);
  using Filter = absl::FunctionRef<bool(const HookEntry&)>;
  // These two and replace() throw rather than remove a hook that a stream has taken in.
  void remove(HookEntry& entry);
  void remove_hooks();
  // If it returns false, remove_due_hooks() does it once the last stream is gone.
  bool remove_unless_streamed(HookEntry& entry);
  void remove_due_hooks();
  // In one edit. The new ones keep their order. They stand where their predecessors did if that
  // allows it, and else behind what was prepended and before the rest.
  std::vector<HookHandle> replace(Filter goes, std::vector<NewHook> hooks);
  // Undoes what has happened to the entries that `concerned` picks since the lists were `before`.
  void restore(const std::shared_ptr<const HookLists>& before, Filter concerned);
  // Replaces all entries by copies of `source`'s, apart from transient ones. With `rebuilt`, this
  // table's own are from the constructor that made the source too, and stand in for their twins.
  void assign(const HookTable& source, bool rebuilt,
              absl::FunctionRef<Action(HookEntry& entry, HookEntry* twin)> copy_action);
  // Points the table at another module. Without one, it drops its entries.
  void rebind(Hookable* owner, CallFlags* flags);

  // Null if all are empty. No edit changes lists that someone holds, so these run without a lock.
  std::shared_ptr<const HookLists> lists() const {
    const std::scoped_lock lock(lists_mutex_);
    return lists_;
  }
  std::vector<HookInfo> list_hooks();

  bool has_hooks() const { return (roles_.load() & kHookFlags) != 0; }
  bool has_untraced_hooks() const;
  // Null once the module is gone. Needs the edit mutex.
  Hookable* owner() const { return owner_; }

  // LibTorch works a module's name out on first use, which would be a race between two hooks.
  void settle_name(const Hookable& module) {
    if (!name_settled_.load(std::memory_order_acquire)) settle_name_once(module);
  }

  // Counts the traces under way into the global flags.
  static void count_trace(int change);

  Watchers watchers;
  // The module's parameters or children are no longer in the order that its constructor gave them.
  bool order_edited = false;
  // By name, the parameters that it reads but that another module lists: see tied_weights.h.
  torch::OrderedDict<std::string, at::Tensor> tied_weights;
  // By name, the children that a member held when replace_module() replaced them.
  std::map<std::string, std::weak_ptr<torch::nn::Module>> displaced_children;
  // For a Hooked, whose calls may catch up with its layer on several threads.
  std::mutex following_mutex;
  // The latest clone that may have been made for a stock parent. Guarded by the edit mutex.
  std::weak_ptr<torch::nn::Module> latest_clone;

 private:
  // A change of one entry keeps that entry's position up to date, takes constant time and throws
  // nothing. Any other is made on a copy of the lists.
  enum class Extent : uint8_t { kOneEntry, kAny };

  // The only code that changes a list, and it derives the flags before it unlocks.
  void edit(
      Extent extent, bool adds_hook, absl::FunctionRef<void(HookLists&)> change,
      Filter removes = [](const HookEntry& /*entry*/) { return false; });
  void refuse_if_streamed(Filter removes) const;
  void publish_flags();
  void settle_name_once(const Hookable& module);
  HookHandle handle_of(const std::shared_ptr<HookEntry>& entry);

  mutable SpinLock lists_mutex_;  // Writers hold the edit mutex as well.
  std::shared_ptr<HookLists> lists_;
  std::atomic<uint8_t> roles_{0};
  std::atomic<bool> name_settled_{false};
  std::atomic<uint64_t> entries_added_{0};
  Hookable* owner_;
  CallFlags* flags_;
};

const std::shared_ptr<HookTable>& global_table();

// How many more hooks this thread has added than removed, one by one.
int64_t hooks_gained_on_this_thread();

struct HookCensus {
  size_t hooked_modules = 0;
  uint64_t additions = 0;  // Goes up with each hook that any module gets.
};
// Of the whole process, but for one module.
HookCensus hook_census(const HookTable& except);

}  // namespace tenter::detail
