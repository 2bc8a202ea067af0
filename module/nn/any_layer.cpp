#include <tenter/any_layer.h>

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
  return same_type_ != nullptr ? same_type_(module_->clone(device)) : AnyLayer(any_->clone(device));
}

}  // namespace tenter::nn
