#include <tenter/any_layer.h>
#include <tenter/clone.h>

namespace tenter::nn {

AnyLayer::AnyLayer(torch::nn::AnyModule module)
    : module_(module.ptr()), any_(std::make_shared<torch::nn::AnyModule>(std::move(module))) {}

torch::nn::AnyValue AnyLayer::any_forward(const at::Tensor& x) const {
  return on_tensor_ != nullptr ? torch::nn::AnyValue(on_tensor_(typed_, x))
                               : any_module().any_forward(x);
}

torch::nn::AnyValue AnyLayer::any_forward(torch::nn::AnyValue input) const {
  if (const auto* x = input.try_get<at::Tensor>()) return any_forward(*x);
  return any_module().any_forward(std::move(input));
}

torch::nn::AnyModule& AnyLayer::any_module() const {
  TORCH_CHECK(any_, "tenter: a container cannot call ", module_->name(),
              " with these arguments. It needs the module's own type, with one forward() that "
              "returns a value and takes no mutable reference.");
  return *any_;
}

AnyLayer AnyLayer::clone(const std::optional<at::Device>& device) const {
  if (same_type_ != nullptr) return same_type_(tenter::clone(*module_, device));
  // An AnyModule can be given no other module than the clone that it makes itself.
  std::optional<torch::nn::AnyModule> copy;
  detail::clone_with(*module_, device, [&] { return copy.emplace(any_->clone(device)).ptr(); });
  return copy ? *copy : any_->clone(device);
}

}  // namespace tenter::nn
