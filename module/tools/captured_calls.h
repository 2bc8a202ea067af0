// What a Capture keeps of one module, and its two readings: call by call, and as a sequence.
#pragma once

#include <tenter/capture.h>

#include "dispatch/current_sequence.h"
#include "dispatch/hook_barrier.h"

namespace tenter::detail {

struct CaptureRecord {
  CapturedCall tensors;
  std::shared_ptr<const SequenceShape> sequence;  // Null outside any.
  // It stands for one call in each step of a fused sequence, and its tensors hold all those steps.
  bool is_fused = false;
  HookBarrier::Presence gradient_is_present;
};

std::vector<CapturedCall> as_calls(const std::vector<CaptureRecord>& records);

// As Capture::steps() and step_gradients(). `path` is for messages.
at::Tensor as_steps(const std::vector<CaptureRecord>& records, bool gradients,
                    const std::string& path);

}  // namespace tenter::detail
