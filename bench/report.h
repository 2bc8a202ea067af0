// Prints and writes the outcomes.
#pragma once

#include <span>
#include <string>

#include "bench/outcome.h"

namespace tenter::bench {

// Returns whether every bar is met.
bool print_table(std::span<const Outcome> outcomes);
std::string to_json(std::span<const Outcome> outcomes);

}  // namespace tenter::bench
