#include "bench/contest.h"

#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <malloc.h>

#include <chrono>
#include <ctime>
#include <fstream>
#include <thread>

#include "bench/report.h"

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

struct Entrant {
  Run run;
  at::Device device = at::kCPU;
  double seconds = 0;
};

}  // namespace

std::string Contest::time(const std::string& way, int threads,
                          const std::function<Run()>& prepare) const {
  const std::string name = c10::str(title_, "/", way, "/threads:", threads);
  const auto measure = [=, *this, entrant = std::make_shared<Entrant>()](benchmark::State& state) {
    at::set_num_threads(threads);
    try {
      if (!entrant->run) {
        Run run = prepare();
        const at::Tensor result = run().to(at::kFloat);
        if (!expected_->defined()) *expected_ = result.clone();
        const auto error = (result - *expected_).norm().item<double>();
        TORCH_CHECK(error <= tolerance_ * expected_->norm().item<double>(),
                    "its result differs from the others");
        *entrant = {std::move(run), result.device()};
      }
    } catch (const c10::Error& error) {
      return state.SkipWithError(error.what_without_backtrace());
    }
    wait_for_idle_threads();
    // Warms the caches and the allocator, which a long run does not notice.
    if (entrant->seconds < 0.2) seconds_of(entrant->run, entrant->device);
    while (state.KeepRunning()) {
      entrant->seconds = seconds_of(entrant->run, entrant->device);
      state.SetIterationTime(entrant->seconds);
    }
  };
  // NOLINTNEXTLINE(readability-redundant-string-cstr): Google Benchmark 1.7 takes no std::string.
  benchmark::RegisterBenchmark(name.c_str(), measure)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);
  return name;
}

std::string Contest::weigh(const std::string& way, const std::function<Run()>& prepare) const {
  const std::string name = c10::str(title_, "/", way);
  const auto measure = [=](benchmark::State& state) {
    at::set_num_threads(2);
    const Run run = prepare();
    run();
    while (state.KeepRunning()) {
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
  benchmark::RegisterBenchmark(name.c_str(), measure)->Iterations(1)->Unit(benchmark::kMillisecond);
  return name;
}

}  // namespace tenter::bench
