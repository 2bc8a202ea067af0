#include <absl/container/flat_hash_map.h>
#include <tenter/detail/module_size.h>

#include <mutex>
#include <typeindex>

namespace tenter::detail {
namespace {

struct Sizes {
  std::mutex mutex;
  absl::flat_hash_map<std::type_index, size_t> by_type;
};

Sizes& sizes() {
  static auto* const instance = new Sizes;
  return *instance;
}

}  // namespace

void note_module_size(const std::type_info& type, size_t size) {
  const std::scoped_lock lock(sizes().mutex);
  sizes().by_type[type] = size;
}

std::optional<size_t> module_size(const std::type_info& type) {
  const std::scoped_lock lock(sizes().mutex);
  const auto found = sizes().by_type.find(type);
  return found == sizes().by_type.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace tenter::detail
