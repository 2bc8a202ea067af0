// Runs the benchmarks interleaved, prints ratios of their medians, and writes bench.json and
// bench.svg to the working folder. Fails if a bar is missed.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <map>
#include <set>

#include "bench/peak.h"
#include "bench/report.h"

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
      const std::string& name = run.run_name.function_name;
      if (run.iterations == 0) {
        failed.insert(name);
      } else if (run.counters.contains(kMegabytes)) {
        medians[name] = {run.counters.at(kMegabytes), true};
      } else if (run.run_type == Run::RT_Iteration && !run.counters.empty()) {  // A Contest.
        for (const auto& [entrant, nanoseconds] : run.counters) {
          medians[entrant] = {nanoseconds, false};
        }
        shown.back().counters.clear();
      } else {
        medians[name] = {
            run.GetAdjustedRealTime() * 1e9 / benchmark::GetTimeUnitMultiplier(run.time_unit),
            false};
      }
    }
    ConsoleReporter::ReportRuns(shown);
  }

  std::map<std::string, Median> medians;
  std::set<std::string> failed;
};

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

  register_peak_benchmarks();
  std::vector<Comparison> comparisons;
  for (const auto register_some :
       {register_call_benchmarks, register_guard_benchmarks, register_resnet_benchmarks,
        register_file_benchmarks, register_cell_benchmarks, register_cell_hook_benchmarks,
        register_scan_benchmarks, register_layer_benchmarks, register_gpu_benchmarks}) {
    std::ranges::copy(register_some(), std::back_inserter(comparisons));
  }
  Medians reporter;
  benchmark::RunSpecifiedBenchmarks(&reporter);
  benchmark::Shutdown();

  const std::vector<Outcome> outcomes = outcomes_of(comparisons, reporter.medians);
  std::ofstream("bench.json") << to_json(outcomes);
  std::ofstream("bench.svg") << to_svg(outcomes);
  std::puts("");
  const bool all_met = print_table(outcomes);
  for (const std::string& name : reporter.failed) std::printf("%s FAILED\n", name.c_str());
  return all_met && reporter.failed.empty() ? 0 : 1;
}

}  // namespace
}  // namespace tenter::bench

int main(int argc, char** argv) { return tenter::bench::run({argv, argv + argc}); }
