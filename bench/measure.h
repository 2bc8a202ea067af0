// Runs registered benchmarks, and keeps what each of their rounds gave.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

namespace tenter::bench {

inline constexpr int kRounds = 7;     // At least, of every time.
inline constexpr int kWeighings = 3;  // Of memory, which does not follow the machine's load.

// A benchmark that sets this counter is compared by it, and not by its time.
inline constexpr const char* kMegabytes = "MB";
// A Contest sets a counter for each entrant and round: the name, this mark, and the number.
inline constexpr char kRoundMark = '#';

struct Measurement {
  std::vector<double> rounds;  // Nanoseconds, or megabytes.
  bool is_memory = false;
  std::string benchmark;  // The one that gave it.
};

struct Measurements {
  std::map<std::string, Measurement> by_name;
  std::set<std::string> failed;
};

// Those that the command line's filter matches. It prints them as they end.
Measurements measure_all();
// Only these of `earlier`, in silence.
Measurements measure_again(const Measurements& earlier, const std::set<std::string>& names);

// Whether a Contest is to time this entrant now.
bool is_wanted(const std::string& name);

}  // namespace tenter::bench
