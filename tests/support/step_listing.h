// Shows a ScanCase to whoever has to find out why it fails.
#pragma once

#include <string>

#include "tests/support/scan_loop.h"

namespace tenter::testing {

// Its options and arguments, and the calls of ATen that one run of its step makes.
std::string listing_of(const ScanCase& scanned);

}  // namespace tenter::testing
