// The values that pre-hooks have put in the place of one call's arguments.
#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/OptionalArrayRef.h>
#include <c10/util/SmallVector.h>
#include <tenter/export.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tenter::detail {

class TENTER_API Replacements {
 public:
  // The result lives as long as this does.
  template <class T>
  T& add(T value) {
    return keep(outlasting(std::move(value)));
  }

 private:
  template <class T>
  T& keep(T value) {
    auto kept = std::make_shared<T>(std::move(value));
    kept_.push_back(kept);
    return *kept;
  }

  // The body runs after the hook has returned, so a view gets its own copy of what it shows.
  template <class T>
  T outlasting(T value) {
    return value;
  }
  std::string_view outlasting(std::string_view text) { return keep(std::string(text)); }
  const char* outlasting(const char* text) {
    return text != nullptr ? keep(std::string(text)).c_str() : nullptr;
  }
  template <class Item>
  std::span<const Item> outlasting(std::span<const Item> items) {
    return keep(c10::SmallVector<Item, 1>(items.begin(), items.end()));
  }
  template <class Item>
  c10::ArrayRef<Item> outlasting(c10::ArrayRef<Item> items) {
    return keep(c10::SmallVector<Item, 1>(items.begin(), items.end()));
  }
  template <class Item>
  c10::OptionalArrayRef<Item> outlasting(c10::OptionalArrayRef<Item> items) {
    return items ? c10::OptionalArrayRef<Item>(outlasting(*items)) : items;
  }
  template <class T>
  std::optional<T> outlasting(std::optional<T> value) {
    if (!value) return value;
    return outlasting(*std::move(value));
  }

  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace tenter::detail
