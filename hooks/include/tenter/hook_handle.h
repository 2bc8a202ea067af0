// Removes one hook.
//
//   tenter::HookHandle handle = module->register_forward_hook(hook);
//   handle.remove();
//
// A handle does not keep its module alive, and dropping it leaves the hook in place.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

namespace tenter {
namespace detail {
class HookTable;
}  // namespace detail

class HookHandle {
 public:
  HookHandle() = default;

  // Calls that start afterwards do not run the hook; one that is under way still may. Safe from any
  // thread and from inside a hook. Does nothing once the hook or its module is gone.
  void remove() const;

 private:
  friend class detail::HookTable;
  HookHandle(std::weak_ptr<detail::HookTable> table, uint64_t id)
      : table_(std::move(table)), id_(id) {}

  std::weak_ptr<detail::HookTable> table_;
  uint64_t id_ = 0;
};

}  // namespace tenter
