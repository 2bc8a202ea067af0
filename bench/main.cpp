// Runs the benchmarks interleaved, then prints ratios of their medians. Fails if a bar is missed.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdio>
#include <map>

#include "bench/comparison.h"

namespace tenter::bench {
namespace {

class Medians : public benchmark::ConsoleReporter {
 public:
  Medians() : ConsoleReporter(OO_None) {}

  void ReportRuns(const std::vector<Run>& runs) override {
    std::vector<Run> shown;
    for (const Run& run : runs) {
      if (run.run_type == Run::RT_Aggregate && run.aggregate_name != "median") continue;
      shown.push_back(run);
      nanoseconds[run.run_name.function_name] =
          run.GetAdjustedRealTime() * 1e9 / benchmark::GetTimeUnitMultiplier(run.time_unit);
    }
    ConsoleReporter::ReportRuns(shown);
  }

  std::map<std::string, double> nanoseconds;
};

// Returns whether the bar is met. A comparison that was filtered out prints nothing.
bool report(const Comparison& comparison, const std::map<std::string, double>& nanoseconds) {
  std::vector<double> peers;
  for (const std::string& name : comparison.peers) {
    if (nanoseconds.contains(name)) peers.push_back(nanoseconds.at(name));
  }
  if (peers.empty() || !nanoseconds.contains(comparison.ours)) return true;
  const double ours = nanoseconds.at(comparison.ours);
  const double peer = std::ranges::min(peers);

  std::printf("%-32s", comparison.title.c_str());
  if (peer < 1e3) {
    std::printf("%10.2f ns %10.2f ns %+7.2f ns", ours, peer, ours - peer);
  } else {
    std::printf("%10.3f ms %10.3f ms %9.1fx", ours / 1e6, peer / 1e6, peer / ours);
  }
  bool met = true;
  if (comparison.min_speedup > 0) {
    met = peer / ours >= comparison.min_speedup;
    std::printf("   %gx", comparison.min_speedup);
  } else if (comparison.max_extra_ns > 0) {
    met = ours - peer <= comparison.max_extra_ns;
    std::printf("   %+g ns", comparison.max_extra_ns);
  }
  std::puts(met ? "" : "  MISSED");
  return met;
}

int run(std::vector<std::string> arguments) {
  // Defaults come first, so that the caller's flags win.
  arguments.insert(arguments.begin() + 1,
                   {"--benchmark_enable_random_interleaving=true", "--benchmark_repetitions=7",
                    "--benchmark_display_aggregates_only=true"});
  std::vector<char*> pointers;
  pointers.reserve(arguments.size());
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  int count = static_cast<int>(pointers.size());
  benchmark::Initialize(&count, pointers.data());
  if (benchmark::ReportUnrecognizedArguments(count, pointers.data())) return 2;

  std::vector<Comparison> comparisons = register_call_benchmarks();
  std::ranges::copy(register_cell_benchmarks(), std::back_inserter(comparisons));
  Medians medians;
  benchmark::RunSpecifiedBenchmarks(&medians);
  benchmark::Shutdown();

  std::printf("\n%-32s%13s %13s %10s   bar\n", "", "tenter", "best peer", "");
  bool all_met = true;
  for (const Comparison& comparison : comparisons)
    all_met &= report(comparison, medians.nanoseconds);
  return all_met ? 0 : 1;
}

}  // namespace
}  // namespace tenter::bench

int main(int argc, char** argv) { return tenter::bench::run({argv, argv + argc}); }
