// A promise that no hooks will come, and that no member will be assigned to.
//
//   const tenter::Seal sealed = tenter::seal(*model);
//   model->fc->register_forward_hook(hook);  // throws, and names the module
//
// While a seal lives, registering a hook on one of its modules throws, and so does registering a
// global hook, editing their children, or assigning to one of them. Observers are still allowed.
// Substitutes and graph caches take the promise at its word, and stop comparing members at each
// call. A module may have several seals. A seal keeps no module alive, and may end on any thread.
#pragma once

#include <tenter/export.h>
#include <tenter/hookable.h>

#include <functional>
#include <memory>

namespace tenter {

class TENTER_API Seal;

namespace detail {
// A stream's seal admits the traced hooks that are there, and refuses their removal.
enum class SealFor : uint8_t { kUser, kStream };
Seal seal(SealFor holder, const torch::nn::Module& root, const std::function<void()>& example);
}  // namespace detail

class [[nodiscard]] TENTER_API Seal {
 public:
  // Seals nothing. Assign one to end a seal early.
  Seal();
  Seal(Seal&& other) noexcept;
  Seal& operator=(Seal&& other) noexcept;
  ~Seal();

 private:
  class State;
  friend Seal detail::seal(detail::SealFor holder, const torch::nn::Module& root,
                           const std::function<void()>& example);

  std::unique_ptr<State> state_;
};

// Seals `root`, the modules under it, and those that `example` calls. Throws if any of them has a
// hook, or if there is a global one.
TENTER_API Seal seal(const torch::nn::Module& root, const std::function<void()>& example = {});

template <class Root>
Seal seal(const torch::nn::ModuleHolder<Root>& root, const std::function<void()>& example = {}) {
  return seal(*root, example);
}

}  // namespace tenter
