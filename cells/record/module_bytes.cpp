#include "cells/record/module_bytes.h"

#include <tenter/hookable.h>

#include <cstring>

namespace tenter::record {

ModuleBytes::ModuleBytes(const torch::nn::Module& root)
    : descendants_(root.modules(/*include_self=*/false)) {
  watch(root);
  for (const auto& module : descendants_) {
    watch(*module);
    const auto* hookable = module->as<Hookable>();
    if (hookable != nullptr && hookable->adopted() != nullptr) watch(*hookable->adopted());
  }
}

void ModuleBytes::watch(const torch::nn::Module& module) {
  const std::optional<size_t> size = detail::module_size(typeid(module));
  if (!size) return;
  const void* whole_object = dynamic_cast<const void*>(&module);
  const auto* begin = static_cast<const std::byte*>(whole_object);
  // Other threads may change the base: its hook flags, and its name, which is set on first use. The
  // last word of torch::nn::Module is mostly padding, where a subclass may put a member.
  const auto* base = reinterpret_cast<const std::byte*>(&module);
  const size_t base_size = module.as<Hookable>() != nullptr
                               ? sizeof(Hookable)
                               : sizeof(torch::nn::Module) - alignof(torch::nn::Module);
  for (const auto bytes : {std::span(begin, base), std::span(base + base_size, begin + *size)}) {
    if (bytes.empty()) continue;
    regions_.push_back({&module, bytes});
    copy_.insert(copy_.end(), bytes.begin(), bytes.end());
  }
}

const torch::nn::Module* ModuleBytes::first_changed() const {
  const std::byte* copy = copy_.data();
  for (const Region& region : regions_) {
    if (std::memcmp(copy, region.bytes.data(), region.bytes.size()) != 0) return region.module;
    copy += region.bytes.size();
  }
  return nullptr;
}

}  // namespace tenter::record
