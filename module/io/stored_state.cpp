#include "module/io/stored_state.h"

#include <bit>

namespace tenter::io {

StoredState store_state(const HookState& state,
                        absl::FunctionRef<TensorName(const at::Tensor&)> name_tensor) {
  const auto store = [&]<class T>(const T& value) -> StoredValue {
    if constexpr (std::is_same_v<T, double>) {
      return FloatBits{std::bit_cast<uint64_t>(value)};
    } else if constexpr (std::is_same_v<T, at::Tensor>) {
      return value.defined() ? name_tensor(value) : TensorName();
    } else {
      return value;
    }
  };
  StoredState stored;
  for (const auto& [key, value] : state.values()) stored.emplace(key, std::visit(store, value));
  return stored;
}

HookState restore_state(
    const StoredState& stored,
    absl::FunctionRef<at::Tensor(const std::string&, const TensorName&)> find_tensor) {
  HookState state;
  for (const auto& item : stored) {
    const auto restore = [&]<class T>(const T& value) {
      if constexpr (std::is_same_v<T, FloatBits>) {
        state.set(item.first, std::bit_cast<double>(value.bits));
      } else if constexpr (std::is_same_v<T, TensorName>) {
        state.set(item.first, value.name.empty() ? at::Tensor() : find_tensor(item.first, value));
      } else {
        state.set(item.first, value);
      }
    };
    std::visit(restore, item.second);
  }
  return state;
}

}  // namespace tenter::io
