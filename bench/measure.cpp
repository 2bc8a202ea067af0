#include "bench/measure.h"

#include <absl/strings/str_join.h>
#include <benchmark/benchmark.h>

#include <algorithm>

namespace tenter::bench {
namespace {

const std::set<std::string>* wanted = nullptr;  // Null for all.

class Collector : public benchmark::BenchmarkReporter {
 public:
  explicit Collector(bool prints) : prints_(prints) {}

  bool ReportContext(const Context& context) override {
    return !prints_ || console_.ReportContext(context);
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    std::vector<Run> shown;
    for (const Run& run : runs) {
      const bool is_round = run.run_type == Run::RT_Iteration;
      if (is_round) collect(run);
      if (is_round ? run.repetitions == 1 || run.iterations == 0 : run.aggregate_name == "median") {
        std::erase_if(shown.emplace_back(run).counters, is_of_entrant);
      }
    }
    if (prints_) console_.ReportRuns(shown);
  }

  Measurements found;

 private:
  static bool is_of_entrant(const benchmark::UserCounters::value_type& counter) {
    return counter.first.find(kRoundMark) != std::string::npos;
  }

  void collect(const Run& run) {
    const auto note = [&](const std::string& name, size_t round, double value, bool is_memory) {
      Measurement& measurement = found.by_name[name];
      measurement.rounds.resize(std::max(measurement.rounds.size(), round + 1));
      measurement.rounds[round] = value;
      measurement.is_memory = is_memory;
      measurement.benchmark = run.run_name.str();
    };
    const std::string& name = run.run_name.function_name;
    if (run.iterations == 0) {
      found.failed.insert(name);
    } else if (run.counters.contains(kMegabytes)) {
      note(name, run.repetition_index, run.counters.at(kMegabytes), /*is_memory=*/true);
    } else if (std::ranges::any_of(run.counters, is_of_entrant)) {
      for (const auto& [key, nanoseconds] : run.counters) {
        const size_t mark = key.rfind(kRoundMark);
        note(key.substr(0, mark), std::stoul(key.substr(mark + 1)), nanoseconds,
             /*is_memory=*/false);
      }
    } else {
      note(name, run.repetition_index,
           run.GetAdjustedRealTime() * 1e9 / benchmark::GetTimeUnitMultiplier(run.time_unit),
           /*is_memory=*/false);
    }
  }

  bool prints_;
  benchmark::ConsoleReporter console_{benchmark::ConsoleReporter::OO_None};
};

}  // namespace

Measurements measure_all() {
  Collector collector(/*prints=*/true);
  benchmark::RunSpecifiedBenchmarks(&collector);
  return collector.found;
}

Measurements measure_again(const Measurements& earlier, const std::set<std::string>& names) {
  std::set<std::string> benchmarks;
  for (const std::string& name : names) benchmarks.insert(earlier.by_name.at(name).benchmark);
  Collector collector(/*prints=*/false);
  wanted = &names;
  benchmark::RunSpecifiedBenchmarks(&collector, "^(" + absl::StrJoin(benchmarks, "|") + ")$");
  wanted = nullptr;
  return collector.found;
}

bool is_wanted(const std::string& name) { return wanted == nullptr || wanted->contains(name); }

}  // namespace tenter::bench
