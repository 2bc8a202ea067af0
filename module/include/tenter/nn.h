// Stock layers with hooks: tenter::nn::Linear is tenter::Hooked<torch::nn::Linear>, and so on for
// every layer in detail/stock_layers.def. LinearImpl is the class that it holds.
#pragma once

#include <tenter/containers.h>
#include <tenter/export.h>
#include <tenter/hooked.h>
#include <torch/nn/modules.h>

namespace tenter::nn {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TENTER_STOCK_LAYER(Name)        \
  using Name = Hooked<torch::nn::Name>; \
  using Name##Impl = HookedImpl<torch::nn::Name##Impl>;
// NOLINTEND(bugprone-macro-parentheses)
#include <tenter/detail/stock_layers.def>
#undef TENTER_STOCK_LAYER

// Gives a name to a value inside compute() or step(), so that it can be captured or replaced:
// `h = hidden(h)`. Without hooks it does nothing, and a cell stays fused.
class TENTER_API HookPointImpl final : public Module<at::Tensor(const at::Tensor&)> {
  at::Tensor compute(const at::Tensor& x) override { return x; }
  std::shared_ptr<Hookable> rebuild() const override { return std::make_shared<HookPointImpl>(); }
};

class TENTER_API HookPoint : public detail::AnnouncingHolder<HookPointImpl> {
 public:
  using Impl = HookPointImpl;
  using AnnouncingHolder::AnnouncingHolder;
};

}  // namespace tenter::nn
