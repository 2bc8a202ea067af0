// How fast this machine multiplies and adds, with nothing else to do.
#pragma once

#include <string>

namespace tenter::bench {

// What each thread does in one iteration.
inline constexpr double kPeakFlops = 1e10;

std::string peak_benchmark(int threads);
void register_peak_benchmarks();

}  // namespace tenter::bench
