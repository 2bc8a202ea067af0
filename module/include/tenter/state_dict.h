// A model's parameters and buffers as a plain map, under Python's keys.
//
//   tenter::StateDict tensors = tenter::state_dict(*teacher);
//   tensors.erase("head.weight");
//   tenter::load_state_dict(*student, tensors, /*strict=*/false);
//
// Both work on any module, stock or not, and run the state-dict hooks of the tenter modules in it.
// Like an optimizer's step, a load must not overlap a call.
#pragma once

#include <tenter/export.h>
#include <tenter/hookable.h>

namespace tenter {

// The tensors have no history, and share their memory with the model's.
TENTER_API StateDict state_dict(const torch::nn::Module& root);

// Copies into the model's own tensors, converting dtype and device, so optimizers and tied weights
// keep working. Throws, with the model untouched, if a shape is wrong or, when strict, if a key is
// missing or unexpected. The error lists all of those.
TENTER_API IncompatibleKeys load_state_dict(torch::nn::Module& root, StateDict tensors,
                                            bool strict = true);

}  // namespace tenter
