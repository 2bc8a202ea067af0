// Must compile: each stock layer wrapped, cloned and in a container. It is only parsed.
#include <tenter/nn.h>

template <class Layer>
tenter::nn::AnyLayer wrap(const std::shared_ptr<Layer>& layer) {
  return tenter::Hooked<Layer>(layer);
}

#define TENTER_STOCK_LAYER(Name)                                                 \
  static_assert(std::is_same_v<tenter::nn::Name::Impl, tenter::nn::Name##Impl>); \
  template tenter::nn::AnyLayer wrap(const std::shared_ptr<torch::nn::Name##Impl>&);
#include <tenter/detail/stock_layers.def>
