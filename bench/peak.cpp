#include "bench/peak.h"

#include <benchmark/benchmark.h>
#include <hwy/base.h>

#include <thread>
#include <vector>

#if HWY_ARCH_ARM
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#endif

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tenter::bench::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

float multiply_and_add(float seed) {
  constexpr int kChains = 12;  // More than two units of latency 5 can have under way.
  const hn::ScalableTag<float> tag;
  const auto factor = hn::Set(tag, seed);
  hn::Vec<decltype(tag)> sums[kChains];  // NOLINT(*-avoid-c-arrays)
  for (int i = 0; i < kChains; ++i) sums[i] = hn::Set(tag, seed + static_cast<float>(i));
  for (size_t round = 0; round < static_cast<size_t>(kPeakFlops) / (hn::Lanes(tag) * 2 * kChains);
       ++round) {
    HWY_UNROLL(12)
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  auto total = factor;
  for (const auto& sum : sums) total = hn::Add(total, sum);
  return hn::GetLane(total);
}

}  // namespace
}  // namespace tenter::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenter::bench {

HWY_EXPORT(multiply_and_add);

std::string peak_benchmark(int threads) { return "fma_peak/threads:" + std::to_string(threads); }

void register_peak_benchmarks() {
  static constexpr auto kWork = [] {
    benchmark::DoNotOptimize(HWY_DYNAMIC_DISPATCH(multiply_and_add)(0.5F));
  };
  for (const int threads : {1, 2}) {
    const auto measure = [threads](benchmark::State& state) {
      while (state.KeepRunning()) {
        std::vector<std::jthread> others(threads - 1);
        for (std::jthread& other : others) other = std::jthread(kWork);
        kWork();
      }
    };
    // NOLINTNEXTLINE(readability-redundant-string-cstr): Google Benchmark 1.7 takes no std::string.
    benchmark::RegisterBenchmark(peak_benchmark(threads).c_str(), measure)->UseRealTime();
  }
}

}  // namespace tenter::bench
#endif
