#pragma once

#include <tenter/observe.h>

namespace tenter::detail {

// A traced observer also sees the calls inside a step that is being recorded. See HookBarrier.
Observation observe(torch::nn::Module& root, TreeObserver observer, bool traced);

}  // namespace tenter::detail
