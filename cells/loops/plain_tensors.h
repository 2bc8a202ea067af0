// Whether a kernel may stand in for ATen.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

namespace tenter {

// Whether a tensor is just numbers at data_ptr(): strided, and with no lazy negation or wrapper.
bool is_strided(const at::Tensor& tensor);
// Whether it also has no forward gradient. A complex one may be lazily conjugated.
bool is_plain(const at::Tensor& tensor);

// Names what would change the meaning of ATen calls on this thread, such as tracing.
std::optional<std::string> active_dispatch_mode();

}  // namespace tenter
