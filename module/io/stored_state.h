// Converts between a HookState and what a file holds of it.
#pragma once

#include <absl/functional/function_ref.h>
#include <tenter/hook_state.h>

#include "module/io/formats/stored_module.h"

namespace tenter::io {

StoredState store_state(const HookState& state,
                        absl::FunctionRef<TensorName(const at::Tensor&)> name_tensor);
HookState restore_state(
    const StoredState& stored,
    absl::FunctionRef<at::Tensor(const std::string& key, const TensorName&)> find_tensor);

}  // namespace tenter::io
