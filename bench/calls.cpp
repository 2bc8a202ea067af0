// What calling a module costs.
#include <benchmark/benchmark.h>
#include <tenter/containers.h>
#include <tenter/module.h>
#include <torch/nn/modules/container/sequential.h>

#include <thread>

#include "bench/comparison.h"
#include "bench/contest.h"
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

// As in a layer whose body has a source file of its own: each side makes exactly one call.
struct PlainApartImpl : torch::nn::Module {
  [[gnu::noinline]] Tensor forward(const Tensor& x) { return x; }  // NOLINT(*-to-static)
};
TORCH_MODULE(PlainApart);

struct ApartImpl : Module<Tensor(const Tensor&)> {
 protected:
  [[gnu::noinline]] Tensor compute(const Tensor& x) override { return x; }
};
TORCH_MODULE(Apart);

constexpr int kCalls = 200'000;
constexpr int kLayers = 20;

template <class Holder>
std::function<Run()> calls_of(const Holder& holder, int count = kCalls, bool may_allocate = false) {
  return [=]() -> Run {
    // Reference counts are not atomic until a process has had a second thread. Real ones have.
    std::thread([] {}).join();
    return [=, module = holder, x = torch::ones(1)]() mutable {
      const int64_t before = testing::allocation_count();
      for (int i = 0; i < count; ++i) {
        benchmark::DoNotOptimize(module);
        benchmark::DoNotOptimize(module->forward(x));
      }
      TORCH_CHECK(may_allocate || testing::allocation_count() == before, "the call allocates");
      return module->forward(x);
    };
  };
}

// Both cases keep two threads busy, since those may share a core whatever they do.
std::function<Run()> calls_beside(const WithHooks& ours, const WithHooks& theirs) {
  return [=]() -> Run {
    return [own = calls_of(ours)(), other = calls_of(theirs)()] {
      const std::jthread beside(other);
      return own();
    };
  };
}

template <class Container, class Layer>
std::function<Run()> calls_of_layers() {
  Container model;
  for (int i = 0; i < kLayers; ++i) model->push_back(Layer());
  return calls_of(model, kCalls / kLayers, std::is_same_v<Layer, Plain>);
}

}  // namespace

std::vector<Comparison> register_call_benchmarks() {
  const Contest contest("call");
  const auto time = [&](const char* way, const std::function<Run()>& prepare) {
    return contest.time(way, 1, prepare, kCalls);
  };
  const std::string plain = time("plain", calls_of(Plain()));
  const auto adds = [&](const char* title, const std::string& ours, double most_ns) {
    return Comparison{.title = title, .ours = ours, .peers = {plain}, .max_extra_ns = most_ns};
  };
  WithHooks unhooked_again;
  unhooked_again->register_forward_hook([](Call&) {}).remove();
  WithHooks hooked;
  hooked->register_forward_hook([](Call&) {});
  const WithHooks shared;
  const std::string layer = time("layer", calls_of_layers<nn::Sequential, WithHooks>());
  return {adds("unhooked call", time("unhooked", calls_of(WithHooks())), 1),
          adds("the same, of a final class", time("final", calls_of(Final())), 1),
          {.title = "the same, of a body compiled apart",
           .ours = time("apart", calls_of(Apart())),
           .peers = {time("plain_apart", calls_of(PlainApart()))},
           .max_extra_ns = 1},
          adds("call after the hook is removed", time("hook_removed", calls_of(unhooked_again)), 1),
          adds("call with one empty hook",
               time("hooked", calls_of(hooked, kCalls, /*may_allocate=*/true)), 60),
          {.title = "two threads on one module",
           .ours = time("one_module", calls_beside(shared, shared)),
           .peers = {time("one_each", calls_beside(WithHooks(), WithHooks()))},
           .max_extra_ns = 1},
          adds("a layer of a Sequential", layer, 10),
          {.title = "the same, against stock",
           .ours = layer,
           .peers = {time("stock", calls_of_layers<torch::nn::Sequential, Plain>())}}};
}

}  // namespace tenter::bench
