// Gives a name to a value inside compute() or step(), so that it can be captured or replaced:
// `h = hidden(h)`. Without hooks it does nothing, and a cell stays fused.
#pragma once

#include <tenter/detail/announcing_holder.h>
#include <tenter/export.h>
#include <tenter/module.h>

namespace tenter {
namespace detail {
// Marks a point in a layer whose stock twin has none, so that their archives have the same entries.
struct TENTER_API NotInStockTwin {};
}  // namespace detail

namespace nn {

class TENTER_API HookPointImpl final : public Module<at::Tensor(const at::Tensor&)> {
 public:
  HookPointImpl() = default;
  explicit HookPointImpl(detail::NotInStockTwin /*tag*/) : in_archives_(false) {}

  bool is_serializable() const override { return in_archives_; }

 private:
  at::Tensor compute(const at::Tensor& x) override { return x; }
  std::shared_ptr<Hookable> rebuild() const override {
    return in_archives_ ? std::make_shared<HookPointImpl>()
                        : std::make_shared<HookPointImpl>(detail::NotInStockTwin());
  }

  bool in_archives_ = true;
};

class TENTER_API HookPoint : public detail::AnnouncingHolder<HookPointImpl> {
 public:
  using Impl = HookPointImpl;
  using AnnouncingHolder::AnnouncingHolder;
};

}  // namespace nn
}  // namespace tenter
