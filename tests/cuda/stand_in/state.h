// The stand-in driver's devices, contexts and captures. Use it under mutex().
#pragma once

#include "tests/cuda/stand_in/stand_in.h"

// A context is a device's primary one.
struct CUctx_st {  // NOLINT(readability-identifier-naming)
  tenter::stand_in::Card card;
  int index;
  int serial_number;
  CUresult sticky_error = CUDA_SUCCESS;
};

namespace tenter::stand_in {

// Null if there is none.
CUcontext context_of(int device);
// This thread's, the current one last.
std::vector<CUcontext>& context_stack();
CUstreamCaptureMode& capture_mode();

bool is_captured(CUstream stream);
bool belongs_to(CUstream stream, CUcontext context);

// Notes the rule in the log, and returns `status`.
CUresult break_rule(CUresult status, const std::string& rule);
// For a call that a capture forbids, on its own stream and in every thread that is not relaxed.
CUresult check_against_captures(CUstream stream, const char* call);

}  // namespace tenter::stand_in
