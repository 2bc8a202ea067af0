#include "hooks/called_children.h"

#include <absl/container/flat_hash_set.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/transformer.h>
#include <torch/nn/modules/transformercoder.h>

#include <algorithm>
#include <array>
#include <functional>

#include "hooks/access.h"
#include "hooks/hook_table.h"
#include "hooks/member_bytes.h"
#include "hooks/stock_members.h"

namespace tenter {
namespace detail {
namespace {

// tenter's own Transformers and attention have the stock names too.
bool is_stock(const torch::nn::Module& module, std::string_view prefix) {
  return body_of(module).as<Hookable>() == nullptr && module.name().starts_with(prefix);
}

// Whether a stock container calls a layer that is no longer registered, and not `child`.
bool calls_a_replaced_layer(const auto& layers, const torch::nn::Module& parent,
                            const torch::nn::Module& child, const auto& pointer) {
  absl::flat_hash_set<const torch::nn::Module*> called;
  for (const auto& layer : layers) called.insert(std::invoke(pointer, layer).get());
  if (called.contains(&child)) return false;
  for (const auto& item : StockMembers::children(parent)) called.erase(item->get());
  return !called.empty();
}

// Whether one of LibTorch's own composite modules has been given `child` by replace_module(),
// which leaves its members as they are.
bool stock_body_ignores(const torch::nn::Module& parent, const std::string& name,
                        const torch::nn::Module& child) {
  namespace stock = torch::nn;
  const stock::Module& body = body_of(parent);
  if (const auto* layers = body.as<stock::Sequential>()) {
    return calls_a_replaced_layer(*layers, parent, child,
                                  [](const stock::AnyModule& any) { return any.ptr(); });
  }
  if (const auto* layers = body.as<stock::ModuleList>()) {
    return calls_a_replaced_layer(*layers, parent, child, std::identity());
  }
  if (!builds_its_own_children(body)) return false;
  const auto is_other = [&](const stock::AnyModule& any) {
    return !any.is_empty() && any.ptr().get() != &child;
  };
  if (const auto* whole = body.as<stock::Transformer>()) {
    return (name == "encoder" && is_other(whole->encoder)) ||
           (name == "decoder" && is_other(whole->decoder));
  }
  if (name == "norm") {
    if (const auto* encoder = body.as<stock::TransformerEncoder>()) return is_other(encoder->norm);
    if (const auto* decoder = body.as<stock::TransformerDecoder>()) return is_other(decoder->norm);
  }
  // These members are holders of stock layers.
  const std::array members{"self_attn", "multihead_attn", "linear", "dropout",
                           "norm",      "layers",         "head",   "tail"};
  return std::ranges::find(members, name.substr(0, name.find_first_of("123"))) != members.end() &&
         members_holding(body, child).empty();
}

}  // namespace

bool builds_its_own_children(const torch::nn::Module& module) {
  return is_stock(module, "torch::nn::Transformer") ||
         is_stock(module, "torch::nn::AdaptiveLogSoftmaxWithLoss");
}

std::string why_never_called(const torch::nn::Module& parent, const std::string& name) {
  if (name == "out_proj" && is_stock(parent, "torch::nn::MultiheadAttention")) {
    return "LibTorch's MultiheadAttention reads the weights of out_proj and never calls it. Use "
           "tenter::nn::MultiheadAttention, which does.";
  }
  const torch::nn::Module& child = *StockMembers::children(parent)[name];
  if (stock_body_ignores(parent, name, child)) {
    return c10::str(
        parent.name(), " calls the layers that it was built with, and \"", name,
        "\" is not among them. Hook it as a whole, or write it from tenter::nn layers.");
  }
  const auto* const hookable = parent.as<Hookable>();
  if (hookable == nullptr) return "";
  const auto& displaced = table_of(*hookable)->displaced_children;
  const auto old = displaced.contains(name) ? displaced.at(name).lock() : nullptr;
  if (!old || members_holding(parent, *old).empty() || !members_holding(parent, child).empty())
    return "";
  return c10::str("a member of ", parent.name(), " still holds the module that \"", name,
                  "\" has replaced. Change both together: member = replace_module(name, other).");
}

}  // namespace detail

void Hookable::note_displaced(const std::string& name) {
  const auto* const old = detail::StockMembers::children(*this).find(name);
  if (old != nullptr && *old && !detail::members_holding(*this, **old).empty()) {
    table_->displaced_children[name] = *old;
  }
}

}  // namespace tenter
