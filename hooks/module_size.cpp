#include <absl/container/flat_hash_map.h>
#include <tenter/hookable.h>

#include <cstring>
#include <mutex>
#include <typeindex>

#include "hooks/access.h"
#include "hooks/member_bytes.h"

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

std::array<std::string_view, 2> member_bytes(const torch::nn::Module& module) {
  const std::optional<size_t> size = module_size(typeid(module));
  // An attachment has locks and caches, which every call changes.
  if (!size || module.as<Attachment>() != nullptr) return {};
  const void* whole_object = dynamic_cast<const void*>(&module);
  const auto* begin = static_cast<const char*>(whole_object);
  const auto* base = reinterpret_cast<const char*>(&module);
  // The last word of torch::nn::Module is mostly padding, where a subclass may put a member.
  const size_t base_size = module.as<Hookable>() != nullptr
                               ? sizeof(Hookable)
                               : sizeof(torch::nn::Module) - alignof(torch::nn::Module);
  return {std::string_view(begin, base), std::string_view(base + base_size, begin + *size)};
}

std::vector<const void*> member_words(const torch::nn::Module& module) {
  std::vector<const void*> words;
  for (std::string_view bytes : member_bytes(body_of(module))) {
    for (; bytes.size() >= sizeof(void*); bytes.remove_prefix(sizeof(void*))) {
      std::memcpy(static_cast<void*>(&words.emplace_back()), bytes.data(), sizeof(void*));
    }
  }
  return words;
}

std::vector<size_t> members_holding(const torch::nn::Module& parent,
                                    const torch::nn::Module& child) {
  const std::vector<const void*> words = member_words(parent);
  const void* const whole_child = dynamic_cast<const void*>(&child);
  std::vector<size_t> places;
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] == &child || words[i] == whole_child) places.push_back(i);
  }
  return places;
}

}  // namespace tenter::detail
