#include "bench/contest.h"

#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <fstream>
#include <thread>

#include "bench/measure.h"
#include "cells/runtime/large_blocks.h"

namespace tenter::bench {
namespace {

using std::chrono::steady_clock;
using namespace std::chrono_literals;

// Thread pools spin for a while after their work, which would slow whatever is timed next.
void wait_for_idle_threads() {
  for (int tries = 0; tries < 100; ++tries) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(10ms);
    if (std::clock() - before < CLOCKS_PER_SEC / 1000) return;
  }
}

double seconds_of(const Run& run, at::Device device) {
  if (device.is_cpu()) {
    const auto start = steady_clock::now();
    run();
    return std::chrono::duration<double>(steady_clock::now() - start).count();
  }
  const c10::Stream stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
  c10::Event start(device.type(), c10::EventFlag::BACKEND_DEFAULT);
  c10::Event stop(device.type(), c10::EventFlag::BACKEND_DEFAULT);
  start.record(stream);
  run();
  stop.record(stream);
  stop.synchronize();
  return start.elapsedTime(stop) / 1e3;
}

double megabytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) {
  }
  double kilobytes = 0;
  TORCH_CHECK(status >> kilobytes, "/proc/self/status has no ", field);
  return kilobytes * 1024 / 1e6;
}

}  // namespace

struct Contest::Entrant {
  std::string name;
  int threads;
  bool has_own_threads;  // The others share OpenMP's.
  std::function<Run()> prepare;
  int repeats;
  Run run;
  at::Device device = at::kCPU;
  std::vector<double> rounds;  // Seconds.

  // Gives the median of the turn's runs.
  double take_turn() const {
    at::set_num_threads(threads);
    // The first run of a turn warms the caches and the allocator, which a long one does not notice.
    const double first = seconds_of(run, device);
    if (first > 0.1) return first;
    std::vector<double> seconds;
    const auto end = steady_clock::now() + 10ms;
    do {
      seconds.push_back(seconds_of(run, device));
    } while (steady_clock::now() < end);
    std::ranges::sort(seconds);
    return seconds[seconds.size() / 2];
  }
};

namespace {

void prepare_and_compare(std::vector<Contest::Entrant>& entrants, std::optional<double> tolerance) {
  at::Tensor expected;
  for (Contest::Entrant& entrant : entrants) {
    at::set_num_threads(entrant.threads);
    entrant.run = entrant.prepare();
    const at::Tensor result = entrant.run().to(at::kFloat);
    entrant.device = result.device();
    if (!expected.defined()) expected = result.clone();
    TORCH_CHECK(!tolerance || (result - expected).norm().item<double>() <=
                                  *tolerance * expected.norm().item<double>(),
                entrant.name, " and ", entrants[0].name, " give different results");
  }
}

void hold_rounds(std::vector<Contest::Entrant>& entrants) {
  std::ranges::stable_sort(
      entrants, {}, [](const auto& each) { return std::pair(each.threads, each.has_own_threads); });
  const Contest::Entrant* before = &entrants.back();
  // Only a CPU is shared with others, and needs more rounds to even that out.
  const auto end = steady_clock::now() + (before->device.is_cpu() ? 1s : 0s);
  for (int round = 0; round < kRounds || steady_clock::now() < end; ++round) {
    for (Contest::Entrant& entrant : entrants) {
      if (before->threads > 1 &&
          (entrant.threads == 1 || entrant.has_own_threads != before->has_own_threads)) {
        wait_for_idle_threads();
      }
      entrant.rounds.push_back(entrant.take_turn());
      before = &entrant;
    }
  }
}

}  // namespace

Contest::Contest(std::string title, std::optional<double> tolerance)
    : title_(std::move(title)), entrants_(std::make_shared<std::vector<Entrant>>()) {
  const auto measure = [tolerance, listed = entrants_](benchmark::State& state) {
    std::vector<Entrant> entrants = *listed;
    std::erase_if(entrants, [](const Entrant& entrant) { return !is_wanted(entrant.name); });
    try {
      prepare_and_compare(entrants, tolerance);
    } catch (const c10::Error& error) {
      return state.SkipWithError(error.what_without_backtrace());
    }
    while (state.KeepRunning()) hold_rounds(entrants);
    for (const Entrant& entrant : entrants) {
      for (int round = 0; const double seconds : entrant.rounds) {
        state.counters[c10::str(entrant.name, kRoundMark, round++)] =
            1e9 * seconds / entrant.repeats;
      }
    }
    wait_for_idle_threads();
  };
  // NOLINTNEXTLINE(readability-redundant-string-cstr): Google Benchmark 1.7 takes no std::string.
  benchmark::RegisterBenchmark(title_.c_str(), measure)
      ->Iterations(1)
      ->Repetitions(1)
      ->Unit(benchmark::kSecond);
}

std::string Contest::time(const std::string& way, int threads, const std::function<Run()>& prepare,
                          int repeats) const {
  entrants_->push_back({c10::str(title_, "/", way, "/threads:", threads), threads,
                        way == "ONNX Runtime", prepare, repeats});
  return entrants_->back().name;
}

std::string weigh(const std::string& name, const std::function<Run()>& prepare) {
  const auto measure = [=](benchmark::State& state) {
    at::set_num_threads(2);
    const Run run = prepare();
    run();
    while (state.KeepRunning()) {
      runtime::free_idle_blocks();
      malloc_trim(0);
      TORCH_CHECK(std::ofstream("/proc/self/clear_refs") << 5 << std::flush,
                  "cannot reset the peak memory");
      const double before = megabytes("VmRSS:");
      const at::Tensor result = run();
      state.counters[kMegabytes] =
          megabytes("VmHWM:") - before - static_cast<double>(result.nbytes()) / 1e6;
    }
  };
  // NOLINTNEXTLINE(readability-redundant-string-cstr)
  benchmark::RegisterBenchmark(name.c_str(), measure)
      ->Iterations(1)
      ->Repetitions(kWeighings)
      ->Unit(benchmark::kMillisecond);
  return name;
}

}  // namespace tenter::bench
