// The sizes of module types. Guards, and the check of a step for side effects, compare the bytes of
// modules. C++ has no sizeof for a dynamic type, so sizes are noted wherever a static one is seen.
#pragma once

#include <tenter/export.h>
#include <torch/nn/module.h>

#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <typeinfo>

namespace tenter::detail {

TENTER_API void note_module_size(const std::type_info& type, size_t size);

template <class T>
void note_module_size() {
  note_module_size(typeid(T), sizeof(T));
}

TENTER_API std::optional<size_t> module_size(const std::type_info& type);

}  // namespace tenter::detail

namespace torch::nn {

// libstdc++ calls this for each module that gets a shared_ptr, which is the one place where every
// such module's own type is seen.
template <class Count, std::derived_from<Module> Own>
// NOLINTNEXTLINE(bugprone-reserved-identifier)
const std::enable_shared_from_this<Module>* __enable_shared_from_this_base(const Count& /*count*/,
                                                                           Own* module) {
  [[maybe_unused]] static const bool noted = (tenter::detail::note_module_size<Own>(), true);
  return module;
}

}  // namespace torch::nn
