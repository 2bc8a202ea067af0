// Mode, dtype and device. Each change is announced, and reaches an adopted layer through
// that layer's own override.
#include <tenter/hookable.h>

#include <vector>

#include "hooks/hook_tensors.h"
#include "hooks/tied_weights.h"

namespace tenter {
namespace {

// Counts the stock modules under it, which cannot announce a change themselves.
bool mode_would_change(const torch::nn::Module& root, bool on) {
  std::vector<const torch::nn::Module*> pending{&root};
  while (!pending.empty()) {
    const torch::nn::Module& module = *pending.back();
    pending.pop_back();
    if (module.is_training() != on) return true;
    for (const auto& child : module.children()) {
      if (child && child->as<Hookable>() == nullptr) pending.push_back(child.get());
    }
  }
  return false;
}

}  // namespace

void Hookable::train(bool on) {
  follow_adopted_late();
  std::optional<detail::Changing> changing;
  if (mode_would_change(*this, on)) changing.emplace(*this, detail::Change::kMode);
  if (!adopted_) return torch::nn::Module::train(on);
  adopted_->train(on);
  follow_adopted();
  for (const auto& child : children_not_adopted()) child->train(on);
}

bool Hookable::is_training() const noexcept {
  return adopted_ ? adopted_->is_training() : torch::nn::Module::is_training();
}

template <class... Target>
void Hookable::convert(Target... target) {
  follow_adopted_late();
  detail::check_hooks_can_follow(*this, detail::Conversion(target...));
  const detail::Changing changing(*this, detail::Change::kConversion);
  detail::convert_hook_tensors(*this, detail::Conversion(target...));
  for (const auto& tied : detail::tied_weights(*this)) tied->set_data(tied->to(target...));
  if (!adopted_) return torch::nn::Module::to(target...);
  adopted_->to(target...);
  follow_adopted();
  for (const auto& child : children_not_adopted()) child->to(target...);
  const auto convert_others = [&](const auto& tensors, const auto& adopted) {
    for (const auto& tensor : tensors) {
      if (!adopted.contains(tensor.key())) tensor->set_data(tensor->to(target...));
    }
  };
  convert_others(named_parameters(false), adopted_->named_parameters(false));
  convert_others(named_buffers(false), adopted_->named_buffers(false));
}

void Hookable::to(at::Device device, at::ScalarType dtype, bool non_blocking) {
  convert(device, dtype, non_blocking);
}

void Hookable::to(at::ScalarType dtype, bool non_blocking) { convert(dtype, non_blocking); }

void Hookable::to(at::Device device, bool non_blocking) { convert(device, non_blocking); }

}  // namespace tenter
