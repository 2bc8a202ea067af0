#pragma once

#include <cstdlib>
#include <string>

namespace tenter::testing {

// Multiplies how long the random and threaded tests go on.
inline int effort() {
  const char* const setting = std::getenv("TENTER_TEST_EFFORT");
  return setting == nullptr ? 1 : std::stoi(setting);
}

}  // namespace tenter::testing
