// What calling a module costs.
#include <benchmark/benchmark.h>
#include <tenter/containers.h>
#include <tenter/module.h>
#include <torch/nn/modules/container/sequential.h>

#include <thread>

#include "bench/comparison.h"
#include "tests/support/allocations.h"

namespace tenter::bench {
namespace {

using torch::Tensor;

// The smallest body that takes and gives a tensor, as a call that the compiler cannot see into.
[[gnu::noinline]] Tensor body(const Tensor& x) { return x; }

struct PlainImpl : torch::nn::Module {
  Tensor forward(const Tensor& x) { return body(x); }  // NOLINT(*-to-static)
};
TORCH_MODULE(Plain);

struct HookableImpl : Module<Tensor(const Tensor&)> {
 protected:
  Tensor compute(const Tensor& x) override { return body(x); }
};
TORCH_MODULE_IMPL(WithHooks, HookableImpl);

// The compiler then knows which compute() a holder calls, and needs no virtual call.
struct FinalImpl final : HookableImpl {};
TORCH_MODULE(Final);

template <class Holder>
void time_calls(benchmark::State& state, Holder module, bool may_allocate = false) {
  // Reference counts are not atomic until a process has had a second thread. Real ones have.
  std::thread([] {}).join();
  const Tensor x = torch::ones(1);
  while (state.KeepRunningBatch(1000)) {
    const int64_t before = testing::allocation_count();
    for (int i = 0; i < 1000; ++i) {
      benchmark::DoNotOptimize(module);
      benchmark::DoNotOptimize(module(x));
    }
    TORCH_CHECK(may_allocate || testing::allocation_count() == before, "the call allocates");
  }
}

// Both cases keep two threads busy, since those may share a core whatever they do.
void time_calls_beside(benchmark::State& state, const WithHooks& ours, WithHooks theirs) {
  const std::jthread other([&theirs](const std::stop_token& stop) {
    const Tensor x = torch::ones(1);
    while (!stop.stop_requested()) benchmark::DoNotOptimize(theirs(x));
  });
  time_calls(state, ours);
}

// An iteration is one layer.
template <class Container, class Layer>
void time_layers(benchmark::State& state) {
  constexpr int kLayers = 20;
  Container model;
  for (int i = 0; i < kLayers; ++i) model->push_back(Layer());
  const Tensor x = torch::ones(1);
  while (state.KeepRunningBatch(kLayers)) benchmark::DoNotOptimize(model->forward(x));
}

}  // namespace

std::vector<Comparison> register_call_benchmarks() {
  benchmark::RegisterBenchmark("call/plain",
                               [](benchmark::State& state) { time_calls(state, Plain()); });
  benchmark::RegisterBenchmark("call/unhooked",
                               [](benchmark::State& state) { time_calls(state, WithHooks()); });
  benchmark::RegisterBenchmark("call/final",
                               [](benchmark::State& state) { time_calls(state, Final()); });
  benchmark::RegisterBenchmark("call/hook_removed", [](benchmark::State& state) {
    WithHooks module;
    module->register_forward_hook([](Call&) {}).remove();
    time_calls(state, module);
  });
  benchmark::RegisterBenchmark("call/hooked", [](benchmark::State& state) {
    WithHooks module;
    module->register_forward_hook([](Call&) {});
    time_calls(state, module, /*may_allocate=*/true);
  });
  benchmark::RegisterBenchmark("call/two_threads/one_module", [](benchmark::State& state) {
    const WithHooks module;
    time_calls_beside(state, module, module);
  });
  benchmark::RegisterBenchmark("call/two_threads/a_module_each", [](benchmark::State& state) {
    time_calls_beside(state, WithHooks(), WithHooks());
  });
  benchmark::RegisterBenchmark("call/layer/tenter", time_layers<nn::Sequential, WithHooks>);
  benchmark::RegisterBenchmark("call/layer/stock", time_layers<torch::nn::Sequential, Plain>);
  return {{.title = "unhooked call",
           .ours = "call/unhooked",
           .peers = {"call/plain"},
           .max_extra_ns = 1},
          {.title = "the same, of a final class",
           .ours = "call/final",
           .peers = {"call/plain"},
           .max_extra_ns = 1},
          {.title = "call after the hook is removed",
           .ours = "call/hook_removed",
           .peers = {"call/plain"},
           .max_extra_ns = 1},
          {.title = "call with one empty hook",
           .ours = "call/hooked",
           .peers = {"call/plain"},
           .max_extra_ns = 60},
          {.title = "two threads on one module",
           .ours = "call/two_threads/one_module",
           .peers = {"call/two_threads/a_module_each"},
           .max_extra_ns = 1},
          {.title = "a layer of a Sequential",
           .ours = "call/layer/tenter",
           .peers = {"call/plain"},
           .max_extra_ns = 10},
          {.title = "the same, against stock",
           .ours = "call/layer/tenter",
           .peers = {"call/layer/stock"}}};
}

}  // namespace tenter::bench
