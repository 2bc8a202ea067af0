// Runs the benchmarks, prints their ratios, and writes bench.json to the working
// folder. Beside Google Benchmark's flags, it takes these:
//
//   --check             fail if a bar is missed
//   --rerun_seconds=N   the time for measuring the rows that swing again
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdio>
#include <fstream>

#include "bench/peak.h"
#include "bench/report.h"

namespace tenter::bench {
namespace {

struct Flags {
  bool check = false;
  double rerun_seconds = 180;

  // Returns whether it is one of them.
  bool take(absl::string_view argument) {
    if (argument == "--check") {
      check = true;
      return true;
    }
    return absl::ConsumePrefix(&argument, "--rerun_seconds=") &&
           absl::SimpleAtod(argument, &rerun_seconds);
  }
};

int run(std::vector<std::string> arguments) {
  // Defaults come first, so that the caller's flags win.
  arguments.insert(arguments.begin() + 1, {"--benchmark_enable_random_interleaving=true",
                                           "--benchmark_repetitions=" + std::to_string(kRounds)});
  Flags flags;
  std::vector<char*> pointers;
  for (std::string& argument : arguments) {
    if (!flags.take(argument)) pointers.push_back(argument.data());
  }
  int count = static_cast<int>(pointers.size());
  benchmark::Initialize(&count, pointers.data());
  if (benchmark::ReportUnrecognizedArguments(count, pointers.data())) return 2;

  register_peak_benchmarks();
  std::vector<Comparison> comparisons;
  for (const auto register_some :
       {register_call_benchmarks, register_guard_benchmarks, register_resnet_benchmarks,
        register_file_benchmarks, register_cell_benchmarks, register_cell_hook_benchmarks,
        register_scan_benchmarks, register_layer_benchmarks, register_stream_benchmarks,
        register_gpu_benchmarks}) {
    std::ranges::copy(register_some(), std::back_inserter(comparisons));
  }
  Measurements measurements = measure_all();
  std::vector<Outcome> outcomes = outcomes_of(comparisons, measurements);
  rerun_swinging_rows(outcomes, measurements, flags.rerun_seconds);
  benchmark::Shutdown();

  std::ofstream("bench.json") << to_json(outcomes);
  std::puts("");
  const bool all_met = print_table(outcomes);
  for (const std::string& name : measurements.failed) std::printf("%s FAILED\n", name.c_str());
  return (all_met || !flags.check) && measurements.failed.empty() ? 0 : 1;
}

}  // namespace
}  // namespace tenter::bench

int main(int argc, char** argv) { return tenter::bench::run({argv, argv + argc}); }
