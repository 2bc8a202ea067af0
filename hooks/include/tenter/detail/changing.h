// Announces a change of a module to the guards, seals and substitutes that watch it.
#pragma once

#include <tenter/export.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace tenter {

class Hookable;

namespace detail {

class HookTable;

enum class Change : uint8_t {
  kHook,
  kMode,
  kConversion,
  kLoad,
  kChildren,
  kParametrization,
  kTie,
  kHolder,  // One that held the module has let go of it.
  kLayer,   // The layer inside a Hooked has edited what it registers.
  kAssignment,
  kMove,
  kDestruction,
};

// How many guards, seals and substitutes there have been.
TENTER_API extern std::atomic<uint64_t> watchers_made;

// Guards' callbacks. They run when this is destroyed, so declare it before taking a lock.
class TENTER_API Deferred {
 public:
  Deferred() = default;
  Deferred(const Deferred&) = delete;
  Deferred& operator=(const Deferred&) = delete;
  ~Deferred();

  void add(std::function<void()> callback);

 private:
  std::vector<std::function<void()>> callbacks_;
};

// Make the change while this lives. Guards fall at its start, and one that is made before its end
// is never valid. Throws if a seal forbids the change. The first `unconcerned` watchers of the
// process are not told.
class TENTER_API Changing {
 public:
  Changing(const Hookable& module, Change change, uint64_t unconcerned = 0);
  Changing(const Changing&) = delete;
  Changing& operator=(const Changing&) = delete;
  ~Changing();

 private:
  Deferred callbacks_;
  std::shared_ptr<HookTable> table_;
  Change change_;
};

}  // namespace detail
}  // namespace tenter
