// Saving and loading 1 GB in the temporary folder, against torch::save and torch::load. Files are
// read from the page cache.
#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>
#include <malloc.h>
#include <tenter/checkpoint.h>
#include <torch/serialize.h>

#include <chrono>
#include <thread>

#include "bench/comparison.h"
#include "bench/measure.h"
#include "module/io/own_file.h"
#include "tests/support/scratch_folder.h"

namespace tenter::bench {
namespace {

using Model = std::shared_ptr<torch::nn::Module>;
using Path = std::filesystem::path;
using Step = void (*)(const Model&, const Path&);

constexpr int64_t kTensors = 64;
constexpr int64_t kSide = 2048;

Model large_model() {
  auto model = std::make_shared<torch::nn::Module>();
  const at::Tensor values = torch::randn({kSide, kSide});
  for (int i = 0; i < kTensors; ++i) model->register_parameter(std::to_string(i), values + i);
  return model;
}

double seconds_for(const std::function<void()>& run) {
  const auto start = std::chrono::steady_clock::now();
  run();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Resident, and not from a mapped file.
double anonymous_megabytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "RssAnon:") {
  }
  double kilobytes = 0;
  TORCH_CHECK(status >> kilobytes, "/proc/self/status has no RssAnon");
  return kilobytes * 1024 / 1e6;
}

// Linux keeps a peak only of all resident memory, so this samples.
double peak_megabytes_for(const std::function<void()>& run) {
  malloc_trim(0);
  const double before = anonymous_megabytes();
  double peak = before;
  {
    const std::jthread sampler([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) peak = std::max(peak, anonymous_megabytes());
    });
    run();
  }
  return peak - before;
}

void stock_save(const Model& model, const Path& path) { torch::save(model, path.native()); }
void stock_load(const Model& model, const Path& path) {
  torch::serialize::InputArchive archive;
  archive.load_from(path.native());
  model->load(archive);
}
void own_save(const Model& model, const Path& path) { save(*model, path); }
void own_load(const Model& model, const Path& path) { load(*model, path); }

// `measure` sets the time or a counter.
std::string add(const char* name,
                const std::function<void(benchmark::State&, const Model&, const Path&)>& measure,
                int rounds = kRounds) {
  const auto run = [=](benchmark::State& state) {
    at::set_num_threads(2);
    const testing::ScratchFolder folder;
    while (state.KeepRunning()) measure(state, large_model(), folder / "model");
  };
  benchmark::RegisterBenchmark(name, run)
      ->Iterations(1)
      ->Repetitions(rounds)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);
  return name;
}

std::string add_load(const char* name, Step save, Step load, bool weigh) {
  const auto measure = [=](benchmark::State& state, const Model& model, const Path& path) {
    save(model, path);
    const at::Tensor last = model->parameters().back().detach();
    const auto expected = last.sum().item<double>();
    last.zero_();
    const auto run = [&] { state.SetIterationTime(seconds_for([&] { load(model, path); })); };
    if (weigh) {
      state.counters[kMegabytes] = peak_megabytes_for(run);
    } else {
      run();
    }
    TORCH_CHECK(model->parameters().back().sum().item<double>() == expected);
  };
  return add(name, measure, weigh ? kWeighings : kRounds);
}

}  // namespace

std::vector<Comparison> register_file_benchmarks() {
  const std::string stock =
      add("file/save/stock", [](benchmark::State& state, const Model& model, const Path& path) {
        state.SetIterationTime(seconds_for([&] { stock_save(model, path); }));
      });
  // As tenter::save, with the sync apart: torch::save has none.
  const std::string ours =
      add("file/save/tenter", [](benchmark::State& state, const Model& model, const Path& path) {
        io::AtomicFile file(path);
        state.SetIterationTime(seconds_for([&] { io::OwnFile(*model).write_to(file); }));
        state.counters["then_sync_ms"] = 1e3 * seconds_for([&] { file.commit(); });
      });
  const std::string allowed = "file/memory/allowed";
  benchmark::RegisterBenchmark("file/memory/allowed", [](benchmark::State& state) {
    while (state.KeepRunning())
      state.counters[kMegabytes] = kTensors * kSide * kSide * sizeof(float) / 1e6 + 64;
  })->Iterations(1);
  return {{"save 1 GB, before the sync", ours, {stock}, 1},
          {"load 1 GB",
           add_load("file/load/tenter", own_save, own_load, false),
           {add_load("file/load/stock", stock_save, stock_load, false)},
           1},
          {"memory to load 1 GB",
           add_load("file/memory/tenter", own_save, own_load, true),
           {allowed},
           1}};
}

}  // namespace tenter::bench
