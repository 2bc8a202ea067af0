// The base of tenter's holders. It tells guards and substitutes when it lets go of its module, as
// in `model->fc = other` or a swap.
#pragma once

#include <tenter/detail/changing.h>
#include <tenter/detail/hidden_forward.h>

#include <memory>
#include <optional>
#include <utility>

namespace tenter::detail {

template <class Contained>
class AnnouncingHolder : public torch::nn::ModuleHolder<Contained> {
  using Base = torch::nn::ModuleHolder<Contained>;

 public:
  using Base::Base;
  AnnouncingHolder() = default;
  AnnouncingHolder(const AnnouncingHolder& other) : Base(std::shared_ptr(other.impl_)) {}
  AnnouncingHolder(AnnouncingHolder&& other) noexcept : Base(other.exchange(nullptr)) {}
  AnnouncingHolder& operator=(const AnnouncingHolder& other) {
    if (this != &other) exchange(other.impl_);
    return *this;
  }
  AnnouncingHolder& operator=(AnnouncingHolder&& other) noexcept {
    if (this != &other) exchange(other.exchange(nullptr));
    return *this;
  }
  ~AnnouncingHolder() = default;

 private:
  std::shared_ptr<Contained> exchange(std::shared_ptr<Contained> module) {
    if (module == this->impl_) return module;
    const uint64_t earlier_watchers = std::exchange(earlier_watchers_, watchers_made);
    std::optional<Changing> changing;
    if (this->impl_ && earlier_watchers != earlier_watchers_) {
      changing.emplace(*this->impl_, Change::kHolder, earlier_watchers);
    }
    return std::exchange(this->impl_, std::move(module));
  }

  // Those from before it took its module. To them it is a copy, and no member of their model.
  uint64_t earlier_watchers_ = watchers_made;
};

}  // namespace tenter::detail
