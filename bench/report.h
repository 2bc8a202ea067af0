// Turns medians into ratios, and prints and writes those.
#pragma once

#include <map>
#include <span>
#include <string>

#include "bench/comparison.h"

namespace tenter::bench {

// A benchmark that sets this counter is compared by it, and not by its time.
inline constexpr const char* kMegabytes = "MB";

struct Median {
  double value;  // Nanoseconds, or megabytes.
  bool is_memory;
};

struct Outcome {
  const Comparison* comparison;
  Median ours, peer;
  std::string peer_name;
  double share_of_peak = 0;

  double speedup() const { return peer.value / ours.value; }
};

// Leaves out the comparisons that lack a side.
std::vector<Outcome> outcomes_of(std::span<const Comparison> comparisons,
                                 const std::map<std::string, Median>& medians);

// Returns whether every bar is met.
bool print_table(std::span<const Outcome> outcomes);
std::string to_json(std::span<const Outcome> outcomes);
// Of those that are `charted`.
std::string to_svg(std::span<const Outcome> outcomes);

}  // namespace tenter::bench
