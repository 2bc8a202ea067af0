// The sizes of module types. A step is checked for side effects by comparing its modules' bytes,
// and C++ has no sizeof for a dynamic type, so sizes are noted wherever tenter sees a static one.
#pragma once

#include <cstddef>
#include <optional>
#include <typeinfo>

namespace tenter::detail {

void note_module_size(const std::type_info& type, size_t size);

template <class T>
void note_module_size() {
  note_module_size(typeid(T), sizeof(T));
}

std::optional<size_t> module_size(const std::type_info& type);

}  // namespace tenter::detail
