// A pair of benchmarks, and the bar that tenter's has to meet.
#pragma once

#include <string>
#include <vector>

namespace tenter::bench {

struct Comparison {
  std::string title;
  std::string ours;
  std::vector<std::string> peers;  // The fastest counts.
  // At most one of these is set.
  double min_speedup = 0;
  double max_extra_ns = 0;
};

// Each registers its benchmarks and says how to compare them.
std::vector<Comparison> register_call_benchmarks();
std::vector<Comparison> register_cell_benchmarks();

}  // namespace tenter::bench
