// A pair of benchmarks, and the bar that tenter's has to meet.
#pragma once

#include <string>
#include <vector>

namespace tenter::bench {

struct Comparison {
  std::string title;
  std::string ours;
  std::vector<std::string> peers;  // The fastest counts. Without any, the row shows a time.
  // At most one of these is set.
  double min_speedup = 0;
  double max_extra_ns = 0;
  // Comparisons with the same group also have a bar for their geometric mean.
  std::string group;
  double min_group_speedup = 0;
  // If set, tenter's share of the FMA peak on this many threads is shown.
  double flops = 0;
  int threads = 0;
  // Where both sides may do the very same, the bar is missed only if the middle half is under it.
  bool may_tie = false;
};

// Two threads are never to be slower than one.
inline Comparison two_threads_against_one(const std::string& title, const std::string& on_two,
                                          const std::string& on_one) {
  return {.title = title + "/two_against_one",
          .ours = on_two,
          .peers = {on_one},
          .min_speedup = 1,
          .may_tie = true};
}

// Each registers its benchmarks and says how to compare them.
std::vector<Comparison> register_call_benchmarks();
std::vector<Comparison> register_guard_benchmarks();
std::vector<Comparison> register_resnet_benchmarks();
std::vector<Comparison> register_file_benchmarks();
std::vector<Comparison> register_cell_benchmarks();
std::vector<Comparison> register_cell_hook_benchmarks();
std::vector<Comparison> register_scan_benchmarks();
std::vector<Comparison> register_layer_benchmarks();
std::vector<Comparison> register_stream_benchmarks();
std::vector<Comparison> register_gpu_benchmarks();

}  // namespace tenter::bench
