// Errors for arguments that do not fit a cell.
#pragma once

#include <tenter/export.h>
#include <tenter/recurrent.h>

#include "cells/record/sequence.h"

namespace tenter::detail {

std::string shape_of(const at::Tensor& tensor);

// Whether the dtypes are the step's own business: under autocast, or where a cell of the user's has
// 16-bit input beside a float32 state.
bool mixes_precisions(const Cell& cell, const at::Tensor& x, const State& state);

// Returns the dtype of the state. An integer input, such as token numbers, leaves it to the module.
at::ScalarType check_against_parameters(const torch::nn::Module& module, const at::Tensor& x,
                                        bool is_mixed);

void check_resets(const at::Tensor& resets, const at::Tensor& x);

// `role` starts the message: "the state", "the state that step() returns".
void check_state(const Cell& cell, const State& state, int64_t batch, at::Device device,
                 const char* role);

struct CellSequence {
  record::Sequence sequence;
  Tensors constants;
};

// An empty state becomes zeros.
TENTER_API CellSequence check_sequence(const Cell& cell, const RecurrentOptions& options,
                                       const at::Tensor& x, const State& state,
                                       const SequenceOptions& extra);

}  // namespace tenter::detail
