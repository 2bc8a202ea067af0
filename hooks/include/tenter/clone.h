// Copies a whole model, whatever its root.
//
//   std::shared_ptr<NetImpl> copy = tenter::clone(*net);
//
// The clone() of a tenter module does the same. That of a stock module copies each child on its
// own, so it cannot keep a module shared, or point a hook at the copy of a parameter elsewhere.
#pragma once

#include <tenter/export.h>
#include <torch/nn/module.h>

#include <concepts>
#include <functional>
#include <memory>
#include <optional>

namespace tenter {
namespace detail {

// `build` returns a module of the same structure as `source`, which then gets its state. As part of
// a larger clone, that happens when the whole is built, and a shared module is built once.
// Without `is_whole`, the caller may be the clone() of a stock container around `source`.
TENTER_API std::shared_ptr<torch::nn::Module> clone_with(
    const torch::nn::Module& source, const std::optional<at::Device>& device,
    const std::function<std::shared_ptr<torch::nn::Module>()>& build, bool is_whole = false);

}  // namespace detail

template <std::derived_from<torch::nn::Module> Root>
std::shared_ptr<Root> clone(const Root& root,
                            const std::optional<at::Device>& device = std::nullopt) {
  const torch::nn::Module& module = root;
  return std::dynamic_pointer_cast<Root>(
      detail::clone_with(module, device, [&] { return module.clone(device); }, /*is_whole=*/true));
}

}  // namespace tenter
