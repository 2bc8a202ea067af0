// tenter's attention and Transformers are built from a stock twin, which has checked the options
// and drawn the initial values. Their rebuild() draws what the stock clone() draws, so that the
// layers of a stack, and all that is built after it, get the stock values from the same seed.
#pragma once

#include <tenter/any_layer.h>
#include <tenter/hookable.h>

#include <string>

#include "hooks/stock_members.h"

namespace tenter::detail {

// Registers in `module` all that `stock` has, in its order, and takes its mode.
inline void register_as_in(Hookable& module, const torch::nn::Module& stock) {
  StockMembers::parameters(module) = StockMembers::parameters(stock);
  StockMembers::buffers(module) = StockMembers::buffers(stock);
  StockMembers::children(module) = StockMembers::children(stock);
  StockMembers::is_training(module) = stock.is_training();
}

template <class Part>
void set_part(Hookable& module, const std::string& name, Part& member, const Part& part) {
  module.replace_module(name, part);
  member = part;
}

// A part that has been replaced may have another structure than the options give.
template <class Part>
void set_clone(Hookable& module, const std::string& name, Part& member, const Part& source) {
  set_part(module, name, member,
           Part(std::dynamic_pointer_cast<typename Part::Impl>(source->clone())));
}

// The tenter::nn twin of a module that is exactly a Stock, sharing its tensors. Any other as it is.
template <class Twin, class Stock>
nn::AnyLayer converted(const torch::nn::AnyModule& module) {
  using StockImpl = typename Stock::Impl;
  if (module.type_info() != typeid(StockImpl)) return module;
  return Twin(Stock(module.ptr<StockImpl>()));
}

template <class Impl>
void copy_options(Impl& module, const Hookable& source) {
  if (const auto* same = dynamic_cast<const Impl*>(&source)) module.options = same->options;
}

}  // namespace tenter::detail
