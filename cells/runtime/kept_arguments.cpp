#include "cells/runtime/kept_arguments.h"

#include <ATen/ops/_unsafe_view.h>

#include "cells/record/spelling.h"
#include "cells/runtime/window.h"

namespace tenter::runtime {

void UnreadWeights::add(const at::Tensor& argument) {
  versions_.emplace_back(argument.unsafeGetTensorImpl()->version_counter(), argument._version());
}

void UnreadWeights::expect_unchanged() const {
  for (const auto& [counter, version] : versions_) {
    TORCH_CHECK(
        counter.current_version() == version,
        "tenter: this backward pass runs the step again, but one of its weights has been modified "
        "by an inplace operation since. Change it after backward, or use ",
        record::spelling.fusion_off, ".");
  }
}

UnreadWeights protect_arguments(const Launch& launch, Tensors& arguments) {
  const CompiledStep::Forward& forward = launch.step->forward(launch.wanted);
  UnreadWeights unread;
  for (const int slot : launch.signature().arguments()) {
    at::Tensor& argument = arguments[slot];
    if (!argument.defined()) continue;  // A probe, which nothing reads.
    const bool is_read = launch.has_segments() || forward.read_in_backward[slot];
    const bool needs_copy =
        is_read ? !forward.saved_by_loop[slot] : launch.signature()[slot].role != ir::Role::kWeight;
    const bool is_ours = argument.use_count() == 1;
    if (is_ours && argument.storage().use_count() == 1) continue;
    if (argument.is_inference() || needs_copy) {
      argument = allocate_like(argument).copy_(argument);
    } else if (!is_read) {
      unread.add(argument);
      argument = at::_unsafe_view(argument, argument.sizes());  // With a version of its own.
    } else if (!is_ours) {
      argument = argument.alias();
    }
  }
  return unread;
}

}  // namespace tenter::runtime
