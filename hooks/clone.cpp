#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "hooks/access.h"
#include "hooks/hook_table.h"

namespace tenter {
namespace {

template <class Value>
void check_same_keys(const torch::OrderedDict<std::string, Value>& copy,
                     const torch::OrderedDict<std::string, Value>& source,
                     const std::string& module) {
  const auto in_copy = [&](const auto& item) { return copy.contains(item.key()); };
  TORCH_CHECK(copy.size() == source.size() && std::ranges::all_of(source, in_copy),
              "tenter: cannot clone ", module, ": it holds {", absl::StrJoin(source.keys(), ", "),
              "}, but a newly built one holds {", absl::StrJoin(copy.keys(), ", "),
              "}. Register everything in the constructor.");
}

void copy_tensors(const torch::OrderedDict<std::string, at::Tensor>& copy,
                  const torch::OrderedDict<std::string, at::Tensor>& source,
                  const std::optional<at::Device>& device, const std::string& module) {
  check_same_keys(copy, source, module);
  for (const auto& tensor : source) {
    const at::Tensor& target = copy[tensor.key()];
    if (target.is_same(*tensor)) continue;  // The constructor shares it on purpose.
    target.set_data(tensor->detach().to(device.value_or(tensor->device()), tensor->scalar_type(),
                                        /*non_blocking=*/false, /*copy=*/true));
    target.set_requires_grad(tensor->requires_grad());
  }
}

void copy_module(torch::nn::Module& copy, const torch::nn::Module& source,
                 const std::optional<at::Device>& device) {
  const auto* hookable = source.as<Hookable>();
  if (hookable != nullptr) {
    TORCH_CHECK(copy.as<Hookable>(), "tenter: cannot clone ", source.name(), " into ", copy.name(),
                ", which cannot hold its hooks. Build the same tenter module in both.");
    detail::table_of(*hookable)->settle_name(*hookable);
    detail::Access::copy_options(*copy.as<Hookable>(), *hookable);
    for (const auto& child : source.children()) {
      const auto* added = dynamic_cast<const detail::Attachment*>(child.get());
      if (added != nullptr) added->repeat_on(*copy.as<Hookable>());
    }
    detail::table_of(*copy.as<Hookable>())->assign(*detail::table_of(*hookable), /*rebuilt=*/true);
  }
  copy_tensors(copy.named_parameters(false), source.named_parameters(false), device, source.name());
  copy_tensors(copy.named_buffers(false), source.named_buffers(false), device, source.name());
  if (copy.is_training() != source.is_training()) copy.train(source.is_training());
}

}  // namespace

std::shared_ptr<Hookable> Hookable::rebuild() const {
  TORCH_CHECK(false, "tenter: cannot clone ", name(),
              ", because it does not say how to build another. Override rebuild() to return a new "
              "one, made with the same constructor arguments.");
}

std::shared_ptr<torch::nn::Module> Hookable::clone(const std::optional<at::Device>& device) const {
  const std::shared_ptr<Hookable> copy = rebuild();
  const Hookable* const built = copy.get();
  TORCH_CHECK(built != nullptr && built != this && typeid(*built) == typeid(*this),
              "tenter: expected rebuild() to return a new ", name(), ", but got ",
              built == nullptr ? "null"
              : built == this  ? "the same one"  // NOLINT(*-nested-conditional-operator)
                               : built->name(),
              ". Override it in every subclass that is cloned.");
  copy->copy_tree_from(*this, device);
  return copy;
}

void Hookable::copy_own_state_from(const Hookable& source,
                                   const std::optional<at::Device>& device) {
  copy_module(*this, source, device);
}

void Hookable::copy_tree_from(const torch::nn::Module& source,
                              const std::optional<at::Device>& device) {
  std::vector<std::pair<torch::nn::Module*, const torch::nn::Module*>> pending{{this, &source}};
  absl::flat_hash_set<const torch::nn::Module*> done;
  while (!pending.empty()) {
    const auto [to, from] = pending.back();
    pending.pop_back();
    if (to == from || !done.insert(to).second) continue;
    copy_module(*to, *from, device);
    const auto children = to->named_children();
    check_same_keys(children, from->named_children(), from->name());
    for (const auto& child : from->named_children()) {
      pending.emplace_back(children[child.key()].get(), child.value().get());
    }
  }
}

}  // namespace tenter
