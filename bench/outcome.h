// Turns rounds into ratios with a spread, and holds those to their bars.
#pragma once

#include <optional>
#include <span>

#include "bench/comparison.h"
#include "bench/measure.h"

namespace tenter::bench {

// The middle half of some rounds lies from `low` to `high`.
struct Quartiles {
  double low = 0;
  double median = 0;
  double high = 0;
};

struct Outcome {
  const Comparison* comparison;
  bool is_memory = false;
  size_t rounds = 0;
  Quartiles ours, peer;
  std::string best_peer;  // Empty in a row without peers.
  // Each is taken within a round, where both sides have met the same noise.
  Quartiles ratio, extra_ns;
  double share_of_peak = 0;

  double speedup() const { return ratio.median; }
  // The part of the best peer's name that says who ran.
  std::string peer_name() const;
  bool meets_bar() const;
  // The width of the middle half, as a share of the ratio, or without peers of the time.
  double spread() const;
  bool swings() const { return !is_memory && spread() > 0.1; }
};

// Leaves out the comparisons that lack a side.
std::vector<Outcome> outcomes_of(std::span<const Comparison> comparisons,
                                 const Measurements& measurements);

// Measures the rows that swing again, the quickest first, and starts none after `seconds`. A row
// keeps its steadiest attempt, whatever ratio that has.
void rerun_swinging_rows(std::span<Outcome> outcomes, Measurements& measurements, double seconds);

}  // namespace tenter::bench
