// What a call must give, computed one number at a time. It shares no code with the kernels.
#pragma once

#include <vector>

#include "tests/kernels/call.h"

namespace tenter::testing {

// The arrays after the call. Adding errors like float32's to each value shows how far those grow.
std::vector<Array> evaluate_plainly(const Step& step, const Call& call, bool adds_errors = false);

}  // namespace tenter::testing
