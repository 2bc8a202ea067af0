// The hook lists of one module, or the global ones.
#pragma once

#include <absl/functional/function_ref.h>
#include <tenter/global_hooks.h>

#include <array>
#include <memory>
#include <mutex>
#include <vector>

namespace tenter::detail {

enum class HookKind : uint8_t { kForwardPre, kForward };
inline constexpr size_t kHookKinds = 2;

constexpr uint8_t flag_of(HookKind kind) { return 1U << static_cast<unsigned>(kind); }

struct HookEntry {
  uint64_t id;
  Hook hook;
  HookOptions options;
};

using HookList = std::vector<std::shared_ptr<const HookEntry>>;

class HookTable : public std::enable_shared_from_this<HookTable> {
 public:
  explicit HookTable(HookFlags* flags) : flags_(flags) {}

  HookHandle add(HookKind kind, Hook hook, HookOptions options);
  void remove(uint64_t id);
  // Replaces all hooks by copies of `other`'s.
  void assign(const HookTable& other);
  // Points the table at another owner's flags, or at none.
  void rebind(HookFlags* flags);

  // Null if there are no such hooks. An edit makes a new list, so this one runs without a lock.
  std::shared_ptr<const HookList> list(HookKind kind) const;

 private:
  using Lists = std::array<std::shared_ptr<const HookList>, kHookKinds>;

  // The only code that changes a list, and it derives the flags before it unlocks.
  void edit(absl::FunctionRef<void(Lists&)> change);

  mutable std::mutex mutex_;
  Lists lists_;
  HookFlags* flags_;
};

HookTable& global_hook_table();

}  // namespace tenter::detail
