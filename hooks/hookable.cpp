#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <tenter/hookable.h>

#include "hooks/hook_table.h"

namespace tenter {
namespace detail {

HookOwner::HookOwner() : table_(std::make_shared<HookTable>(&flags_)) {}

HookOwner::HookOwner(const HookOwner& other) : HookOwner() { *this = other; }

HookOwner::HookOwner(HookOwner&& other) noexcept : HookOwner() { *this = std::move(other); }

HookOwner& HookOwner::operator=(const HookOwner& other) {
  if (this != &other) table_->assign(*other.table_);
  return *this;
}

HookOwner& HookOwner::operator=(HookOwner&& other) noexcept {
  table_->rebind(nullptr);
  table_.swap(other.table_);
  table_->rebind(&flags_);
  other.table_->rebind(&other.flags_);
  return *this;
}

// A handle on another thread may hold the table a little longer than the module lives.
HookOwner::~HookOwner() { table_->rebind(nullptr); }

}  // namespace detail

namespace {

template <class Value>
void check_same_keys(const torch::OrderedDict<std::string, Value>& copy,
                     const torch::OrderedDict<std::string, Value>& source,
                     const std::string& module) {
  TORCH_CHECK(copy.keys() == source.keys(), "tenter: cannot clone ", module, ": it holds {",
              absl::StrJoin(source.keys(), ", "), "}, but a newly built one holds {",
              absl::StrJoin(copy.keys(), ", "), "}. Register everything in the constructor.");
}

void copy_tensors(const torch::OrderedDict<std::string, at::Tensor>& copy,
                  const torch::OrderedDict<std::string, at::Tensor>& source,
                  const std::optional<at::Device>& device, const std::string& module) {
  check_same_keys(copy, source, module);
  for (const auto& tensor : source) {
    const at::Tensor& target = copy[tensor.key()];
    target.set_data(tensor->detach().to(device.value_or(tensor->device()), tensor->scalar_type(),
                                        /*non_blocking=*/false, /*copy=*/true));
    target.set_requires_grad(tensor->requires_grad());
  }
}

}  // namespace

HookHandle Hookable::register_forward_pre_hook(Hook hook, HookOptions options) {
  return hooks_.table().add(detail::HookKind::kForwardPre, std::move(hook), options);
}

HookHandle Hookable::register_forward_hook(Hook hook, HookOptions options) {
  return hooks_.table().add(detail::HookKind::kForward, std::move(hook), options);
}

void Hookable::adopt(torch::nn::Module& layer) {
  torch::nn::Module::train(layer.is_training());  // First, so that the children keep their modes.
  for (const auto& item : layer.named_parameters(false)) parameters_.insert(item.key(), *item);
  for (const auto& item : layer.named_buffers(false)) register_buffer(item.key(), *item);
  for (const auto& item : layer.named_children()) register_module(item.key(), *item);
  adopted_ = &layer;
}

void Hookable::copy_tree_from(const torch::nn::Module& source,
                              const std::optional<at::Device>& device) {
  std::vector<std::pair<torch::nn::Module*, const torch::nn::Module*>> pending{{this, &source}};
  while (!pending.empty()) {
    const auto [to, from] = pending.back();
    pending.pop_back();
    copy_tensors(to->named_parameters(false), from->named_parameters(false), device, from->name());
    copy_tensors(to->named_buffers(false), from->named_buffers(false), device, from->name());
    if (to->is_training() != from->is_training()) to->train(from->is_training());
    if (const auto* hooked = from->as<Hookable>()) {
      TORCH_CHECK(to->as<Hookable>(), "tenter: cannot clone ", from->name(), " into ", to->name(),
                  ", which cannot hold its hooks. Build the same tenter module in reset().");
      to->as<Hookable>()->hooks_ = hooked->hooks_;
    }
    const auto children = to->named_children();
    check_same_keys(children, from->named_children(), from->name());
    for (const auto& child : from->named_children()) {
      pending.emplace_back(children[child.key()].get(), child.value().get());
    }
  }
}

Hookable& find(torch::nn::Module& root, std::string_view path) {
  torch::nn::Module* module = &root;
  const std::vector<std::string> names = absl::StrSplit(std::string(path), '.', absl::SkipEmpty());
  for (const std::string& name : names) {
    const auto children = module->named_children();
    TORCH_CHECK(children.contains(name), "tenter::find: no module at \"", path,
                "\": ", module->name(), " has no child \"", name, "\". Its children are {",
                absl::StrJoin(children.keys(), ", "), "}.");
    module = children[name].get();
  }
  auto* hookable = module->as<Hookable>();
  TORCH_CHECK(hookable, "tenter::find: expected a tenter module at \"", path, "\", but got ",
              module->name(), ", which cannot hold hooks. Declare it as tenter::Hooked<...>.");
  return *hookable;
}

}  // namespace tenter
