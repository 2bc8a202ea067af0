#include "cells/layers/module_bytes.h"

#include <tenter/hookable.h>

#include "hooks/member_bytes.h"

namespace tenter::detail {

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
  for (const std::string_view bytes : member_bytes(module)) {
    regions_.push_back({&module, bytes});
    copy_ += bytes;
  }
}

const torch::nn::Module* ModuleBytes::first_changed() const {
  std::string_view rest = copy_;
  for (const Region& region : regions_) {
    if (!rest.starts_with(region.bytes)) return region.module;
    rest.remove_prefix(region.bytes.size());
  }
  return nullptr;
}

}  // namespace tenter::detail
