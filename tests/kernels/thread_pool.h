// Takes the place of LibTorch's threads behind cells/cpu/pool.h.
#pragma once

namespace tenter::testing {

void set_threads(int count);

}  // namespace tenter::testing
