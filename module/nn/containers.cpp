#include <absl/container/flat_hash_map.h>
#include <tenter/containers.h>

#include <algorithm>
#include <ostream>
#include <unordered_set>

#include "hooks/access.h"
#include "hooks/stock_members.h"
#include "module/nn/in_place.h"

namespace tenter {
namespace detail {

void LayerList::push_back(nn::AnyLayer layer) { add(std::to_string(size()), std::move(layer)); }

void LayerList::add(std::string name, nn::AnyLayer layer) {
  const Changing changing(*this, Change::kChildren);
  torch::nn::Module::register_module(name, layer.ptr());
  names_.push_back(std::move(name));
  layers_.push_back(std::move(layer));
  replaced_.push_back(false);
  in_place_.emplace_back();
  index_layer(size() - 1);
}

void LayerList::insert_numbered(size_t index, nn::AnyLayer layer) {
  TORCH_CHECK_INDEX(index <= size(), "tenter: cannot insert at ", index, " into a list of ", size(),
                    " layers.");
  const Changing changing(*this, Change::kChildren);
  push_back(std::move(layer));
  std::rotate(layers_.begin() + index, layers_.end() - 1, layers_.end());
  std::rotate(in_place_.begin() + index, in_place_.end() - 1, in_place_.end());
  for (size_t i = index; i < size(); ++i) {
    torch::nn::Module::replace_module(names_[i], layers_[i].ptr());
    replaced_[i] = true;
  }
}

void LayerList::replace_module(const std::string& name, nn::AnyLayer layer) {
  const Changing changing(*this, Change::kChildren);
  torch::nn::Module::replace_module(name, layer.ptr());
  const size_t index = std::ranges::find(names_, name) - names_.begin();
  if (index == size()) return;
  if (!layers_[index].maps_tensor_to_tensor()) --untyped_layers_;
  layers_[index] = std::move(layer);
  replaced_[index] = true;
  index_layer(index);
}

void LayerList::index_layer(size_t index) {
  if (!layers_[index].maps_tensor_to_tensor()) ++untyped_layers_;
  in_place_[index] = in_place_form(body_of(*layers_[index]));
}

void LayerList::check_may_drop_child(const std::string& name) const {
  TORCH_CHECK(std::ranges::find(names_, name) == names_.end(), "tenter: \"", name,
              "\" is a layer of a container, which would go on calling it. Call replace_module() "
              "on the container's own type, with an Identity to leave the layer out.");
}

const nn::AnyLayer& LayerList::operator[](size_t index) const {
  TORCH_CHECK_INDEX(index < size(), "tenter: asked for layer ", index, " of a container that has ",
                    size(), ".");
  return layers_[index];
}

at::Tensor LayerList::compute(const at::Tensor& x) {
  if (layers_.empty()) return x;
  if (untyped_layers_ != 0) return compute_as<at::Tensor>(x);
  if (is_sealed() && !at::GradMode::is_enabled()) return compute_in_place(x);
  at::Tensor y = layers_[0](x);
  for (size_t i = 1; i < layers_.size(); ++i) y = layers_[i](y);
  return y;
}

at::Tensor LayerList::compute_in_place(const at::Tensor& x) {
  const auto is_plain = [](const torch::nn::Module& layer) {
    const auto* hookable = layer.as<Hookable>();
    return hookable == nullptr || hookable->call_is_plain();
  };
  at::Tensor y = layers_[0](x);
  for (size_t i = 1; i < layers_.size(); ++i) {
    if (in_place_[i] != nullptr && may_overwrite(y) && is_plain(*layers_[i])) {
      in_place_[i](body_of(*layers_[i]), y);
    } else {
      y = layers_[i](y);
    }
  }
  return y;
}

bool LayerList::has_user_members() const {
  return typeid(*this) != typeid(nn::SequentialImpl) &&
         typeid(*this) != typeid(nn::AnySequentialImpl) &&
         typeid(*this) != typeid(nn::ModuleListImpl);
}

std::string LayerList::kind() const { return has_user_members() ? name() : "a container"; }

// The layers that a constructor has built stay, since its members may hold them too.
void LayerList::copy_settings_from(const Hookable& source,
                                   const std::optional<at::Device>& device) {
  const auto* const list = source.as<LayerList>();
  if (list == nullptr) return;
  std::vector<nn::AnyLayer> layers;
  layers.reserve(list->size());
  absl::flat_hash_map<const torch::nn::Module*, size_t> first_places;
  for (size_t i = 0; i < list->size(); ++i) {
    if (const size_t first = first_places.emplace(&*list->layers_[i], i).first->second;
        first != i) {
      layers.push_back(layers[first]);
      continue;
    }
    const bool stays = i < size() && (replaced_[i] || !list->replaced_[i]) &&
                       Access::kind_of(*layers_[i]) == Access::kind_of(*list->layers_[i]);
    layers.push_back(stays ? layers_[i] : list->layers_[i].clone(device));
  }
  const Changing changing(*this, Change::kChildren);
  ModuleDict others;
  const std::unordered_set<std::string> old_names(names_.begin(), names_.end());
  for (const auto& child : StockMembers::children(*this)) {
    if (!old_names.contains(child.key())) others.insert(child.key(), *child);
  }
  StockMembers::children(*this) = others;
  layers_.clear();
  names_.clear();
  in_place_.clear();
  untyped_layers_ = 0;
  for (size_t i = 0; i < layers.size(); ++i) add(list->names_[i], std::move(layers[i]));
  replaced_ = list->replaced_;
}

}  // namespace detail

namespace nn {

SequentialImpl::SequentialImpl(std::initializer_list<NamedLayer> layers) {
  for (const NamedLayer& item : layers) add(item.name, item.layer);
}

SequentialImpl::SequentialImpl(
    const torch::OrderedDict<std::string, torch::nn::AnyModule>& layers) {
  for (const auto& item : layers) add(item.key(), *item);
}

void SequentialImpl::pretty_print(std::ostream& stream) const { stream << "torch::nn::Sequential"; }

std::shared_ptr<torch::nn::Module> SequentialImpl::clone(
    const std::optional<at::Device>& device) const {
  return clone_as<AnySequentialImpl>(device);
}

void ModuleListImpl::pretty_print(std::ostream& stream) const { stream << "torch::nn::ModuleList"; }

std::shared_ptr<torch::nn::Module> ModuleListImpl::clone(
    const std::optional<at::Device>& device) const {
  return clone_as<ModuleListImpl>(device);
}

}  // namespace nn
}  // namespace tenter
