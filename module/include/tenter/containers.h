// Sequential and ModuleList with hooks. They have the stock interfaces, and nest in each other and
// in stock containers.
//
//   tenter::nn::Sequential model(tenter::nn::Linear(4, 8), tenter::nn::ReLU());
//   model->register_forward_hook(hook);
//   model(x);
//
// A call runs the layers in order; without any, it returns its input. That goes for a ModuleList as
// well, whose own hooks run on such a call and not when you call its elements yourself. While one
// is sealed and grad mode is off, activations overwrite the intermediates that nothing else holds.
#pragma once

#include <tenter/any_layer.h>
#include <tenter/detail/holder.h>
#include <tenter/export.h>
#include <tenter/module.h>

#include <initializer_list>
#include <string>
#include <vector>

namespace tenter {
namespace detail {

class TENTER_API LayerList : public Module<at::Tensor(const at::Tensor&)> {
 public:
  using Module::Module;

  void push_back(nn::AnyLayer layer);
  template <class Layers>
  void extend(const Layers& layers) {
    for (auto& layer : std::vector<nn::AnyLayer>(layers.begin(), layers.end())) {
      push_back(std::move(layer));
    }
  }
  // Unlike a stock container's, this changes what is called.
  void replace_module(const std::string& name, nn::AnyLayer layer);

  auto begin() const { return layers_.begin(); }
  auto end() const { return layers_.end(); }
  size_t size() const noexcept { return layers_.size(); }
  bool is_empty() const noexcept { return layers_.empty(); }

  const nn::AnyLayer& operator[](size_t index) const;
  template <class T = torch::nn::Module>
  std::shared_ptr<T> ptr(size_t index) const {
    return std::dynamic_pointer_cast<T>((*this)[index].ptr());
  }
  template <class T>
  T& at(size_t index) const {
    const auto layer = ptr<T>(index);
    TORCH_CHECK_TYPE(layer, "tenter: expected layer ", index, " to be a ",
                     c10::demangle(typeid(T).name()), ", but it is a ", (*this)[index]->name(),
                     ". A tenter::nn::Linear holds a tenter::nn::LinearImpl, and so on.");
    return *layer;
  }

 protected:
  void add(std::string name, nn::AnyLayer layer);
  void insert_numbered(size_t index, nn::AnyLayer layer);
  // For one of tenter's own containers, of which `Empty` makes another.
  template <class Empty>
  std::shared_ptr<torch::nn::Module> clone_as(const std::optional<at::Device>& device) const {
    if (has_user_members()) return Module::clone(device);
    return clone_with(*this, device, [&] {
      std::shared_ptr<LayerList> copy = std::make_shared<Empty>();
      copy->copy_settings_from(*this, device);
      return copy;
    });
  }

  at::Tensor compute(const at::Tensor& x) override;

  template <class Result, class... Inputs>
  Result compute_as(const Inputs&... inputs) {
    torch::nn::AnyValue value = (*this)[0].any_forward(inputs...);
    for (size_t i = 1; i < size(); ++i) value = layers_[i].any_forward(std::move(value));
    return value.get<Result>();
  }

 private:
  using InPlace = void (*)(const torch::nn::Module& stock_layer, at::Tensor& x);

  void check_may_drop_child(const std::string& name) const override;
  bool has_user_members() const override;
  void copy_settings_from(const Hookable& source, const std::optional<at::Device>& device) override;
  std::string kind() const override;
  void index_layer(size_t index);
  at::Tensor compute_in_place(const at::Tensor& x);

  std::vector<nn::AnyLayer> layers_;
  std::vector<std::string> names_;
  std::vector<bool> replaced_;     // The layer in that place is not the first that was put there.
  std::vector<InPlace> in_place_;  // Null for all but activations.
  size_t untyped_layers_ = 0;      // Those that do not map a tensor to a tensor.
};

}  // namespace detail

namespace nn {

struct TENTER_API NamedLayer {
  std::string name;
  AnyLayer layer;
};

class TENTER_API SequentialImpl : public detail::LayerList {
 public:
  template <std::convertible_to<AnyLayer>... Layers>
  explicit SequentialImpl(Layers&&... layers) {
    (push_back(std::forward<Layers>(layers)), ...);
  }
  explicit SequentialImpl(std::initializer_list<NamedLayer> layers);
  explicit SequentialImpl(const torch::OrderedDict<std::string, torch::nn::AnyModule>& layers);

  using LayerList::push_back;
  void push_back(std::string name, AnyLayer layer) { add(std::move(name), std::move(layer)); }

  void pretty_print(std::ostream& stream) const override;
  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<at::Device>& device = std::nullopt) const override;
};

// What a Sequential holds. It adds calls with other inputs or another result than one tensor.
class TENTER_API AnySequentialImpl final : public SequentialImpl {
 public:
  using SequentialImpl::forward;
  using SequentialImpl::SequentialImpl;

  template <class Result = at::Tensor, class... Inputs>
  Result forward(const Inputs&... inputs) {
    if constexpr (std::is_same_v<Result(Inputs...), at::Tensor(at::Tensor)>) {
      return SequentialImpl::forward(inputs...);
    } else {
      const auto body = [this](const Inputs&... held) { return compute_as<Result>(held...); };
      return detail::dispatch<Result>(*this, body, inputs...);
    }
  }
};

class TENTER_API Sequential : public detail::Holder<SequentialImpl, AnySequentialImpl> {
 public:
  using Holder::Holder;
  Sequential() = default;
  Sequential(std::initializer_list<NamedLayer> layers)
      : Holder(std::shared_ptr<SequentialImpl>(std::make_shared<AnySequentialImpl>(layers))) {}
};

class TENTER_API ModuleListImpl : public detail::LayerList {
 public:
  template <std::convertible_to<AnyLayer>... Layers>
  explicit ModuleListImpl(Layers&&... layers) {
    (push_back(std::forward<Layers>(layers)), ...);
  }

  void insert(size_t index, AnyLayer layer) { insert_numbered(index, std::move(layer)); }

  void pretty_print(std::ostream& stream) const override;
  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<at::Device>& device = std::nullopt) const override;
};

class TENTER_API ModuleList : public detail::Holder<ModuleListImpl, ModuleListImpl> {
 public:
  using Holder::Holder;
};

}  // namespace nn
}  // namespace tenter
