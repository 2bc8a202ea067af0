// What calling a module costs.
#include <benchmark/benchmark.h>
#include <tenter/module.h>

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

template <class Holder>
void time_calls(benchmark::State& state, Holder module, bool may_allocate = false) {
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

}  // namespace

std::vector<Comparison> register_call_benchmarks() {
  benchmark::RegisterBenchmark("call/plain",
                               [](benchmark::State& state) { time_calls(state, Plain()); });
  benchmark::RegisterBenchmark("call/unhooked",
                               [](benchmark::State& state) { time_calls(state, WithHooks()); });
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
  return {{.title = "unhooked call",
           .ours = "call/unhooked",
           .peers = {"call/plain"},
           .max_extra_ns = 1},
          {.title = "call after the hook is removed",
           .ours = "call/hook_removed",
           .peers = {"call/plain"},
           .max_extra_ns = 1},
          {.title = "call with one empty hook", .ours = "call/hooked", .peers = {"call/plain"}}};
}

}  // namespace tenter::bench
