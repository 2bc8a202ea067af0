// A holder for a module whose forward() has default arguments or is a template.
//
// LibTorch's containers need exactly one forward(), so that is all that Impl has. The object itself
// is a Complete, a subclass that adds the overloads, and the holder leads to that.
#pragma once

#include <tenter/detail/announcing_holder.h>

#include <memory>
#include <type_traits>
#include <utility>

namespace tenter::detail {

template <class Contained, class Complete>
class Holder : public AnnouncingHolder<Contained> {
  using Base = AnnouncingHolder<Contained>;

  template <class T>
  static constexpr bool kIsModuleItself = torch::detail::is_module_holder_of<T, Contained>::value ||
                                          std::is_convertible_v<T, std::shared_ptr<Contained>>;

 public:
  using Impl = Contained;

  Holder() : Base(std::shared_ptr<Impl>(std::make_shared<Complete>())) {}
  Holder(std::nullptr_t) : Base(nullptr) {}
  Holder(std::shared_ptr<Impl> module) : Base(std::move(module)) {
    TORCH_CHECK(!this->impl_ || dynamic_cast<Complete*>(this->impl_.get()) != nullptr,
                "tenter: expected a module that this kind of holder has built, but got a ",
                this->impl_->name(), " from elsewhere. Keep that in its std::shared_ptr.");
  }
  template <class Head, class... Tail>
    requires(sizeof...(Tail) != 0 || !kIsModuleItself<Head>)
  explicit Holder(Head&& head, Tail&&... tail)
      : Base(std::shared_ptr<Impl>(
            std::make_shared<Complete>(std::forward<Head>(head), std::forward<Tail>(tail)...))) {}

  Complete* operator->() { return static_cast<Complete*>(this->get()); }
  const Complete* operator->() const { return static_cast<const Complete*>(this->get()); }

  template <class... Args>
  decltype(auto) operator()(Args&&... args) {
    return (*this)->forward(std::forward<Args>(args)...);
  }

  template <class Index>
  decltype(auto) operator[](Index&& index) const {
    return (**this)[std::forward<Index>(index)];
  }
};

}  // namespace tenter::detail
