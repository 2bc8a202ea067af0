// Mode, dtype and device. Each change is announced, and reaches an adopted layer through
// that layer's own override.
#include <tenter/hookable.h>

#include <vector>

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

void Hookable::adopt(std::shared_ptr<torch::nn::Module> layer) {
  for (const auto& item : layer->named_parameters(false)) parameters_.insert(item.key(), *item);
  for (const auto& item : layer->named_buffers(false)) register_buffer(item.key(), *item);
  for (const auto& item : layer->named_children()) register_module(item.key(), *item);
  adopted_ = std::move(layer);
}

std::vector<std::shared_ptr<torch::nn::Module>> Hookable::children_not_adopted() const {
  const auto adopted = adopted_->named_children();
  std::vector<std::shared_ptr<torch::nn::Module>> others;
  for (const auto& child : named_children()) {
    const auto* namesake = adopted.find(child.key());
    if (namesake == nullptr || *namesake != *child) others.push_back(*child);
  }
  return others;
}

bool Hookable::is_as_adopted() const {
  return adopted_ && children_not_adopted().empty() &&
         named_parameters(false).keys() == adopted_->named_parameters(false).keys() &&
         named_buffers(false).keys() == adopted_->named_buffers(false).keys();
}

void Hookable::train(bool on) {
  std::optional<detail::Changing> changing;
  if (mode_would_change(*this, on)) changing.emplace(*this, detail::Change::kMode);
  if (!adopted_) return torch::nn::Module::train(on);
  adopted_->train(on);
  for (const auto& child : children_not_adopted()) child->train(on);
}

bool Hookable::is_training() const noexcept {
  return adopted_ ? adopted_->is_training() : torch::nn::Module::is_training();
}

template <class... Target>
void Hookable::convert(Target... target) {
  const detail::Changing changing(*this, detail::Change::kConversion);
  if (!adopted_) return torch::nn::Module::to(target...);
  adopted_->to(target...);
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
