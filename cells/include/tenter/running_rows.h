#pragma once

#include <ATen/core/Tensor.h>
#include <tenter/export.h>

namespace tenter {

// For a step and the forward hooks inside it, which always see the whole batch: [batch], true for
// the rows that have not reached their length. Outside any step it is a single true.
TENTER_API at::Tensor running_rows();

}  // namespace tenter
