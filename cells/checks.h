// Errors for arguments that do not fit a cell.
#pragma once

#include <tenter/cell.h>

namespace tenter::detail {

// `role` starts the message: "the state", "the state that step() returned".
void check_state(const Cell& cell, const State& state, const at::Tensor& x, const char* role);

// Checks a sequence and its first state, and returns that state, or zeros if it is empty.
State check_sequence(const Cell& cell, const at::Tensor& x, const State& state);

}  // namespace tenter::detail
