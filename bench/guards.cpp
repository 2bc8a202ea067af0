// What a guard costs to ask and to make, a hook to add, and a substitute to check.
#include <benchmark/benchmark.h>
#include <tenter/guard.h>
#include <tenter/module.h>
#include <tenter/nn.h>
#include <tenter/seal.h>

#include "bench/comparison.h"

namespace tenter::bench {
namespace {

struct Node : Module<void()> {
  void compute() override {}
};

// The root comes first. Each module has up to `width` children.
class Tree {
 public:
  Tree(size_t size, size_t width) {
    for (size_t i = 0; i < size; ++i) {
      nodes.push_back(std::make_shared<Node>());
      if (i != 0) nodes[(i - 1) / width]->register_module(std::to_string(i), nodes.back());
    }
  }
  Tree(const Tree&) = delete;
  Tree& operator=(const Tree&) = delete;
  // From the top, since LibTorch's destructors recurse.
  ~Tree() {
    for (auto& node : nodes) node.reset();
  }

  std::vector<std::shared_ptr<Node>> nodes;
};

template <class Check>
void time_checks(benchmark::State& state, const Check& check) {
  while (state.KeepRunningBatch(1000)) {
    for (int i = 0; i < 1000; ++i) benchmark::DoNotOptimize(check());
  }
}

void time_load(benchmark::State& state) {
  std::atomic<bool> flag = true;
  benchmark::DoNotOptimize(flag);
  time_checks(state, [&] { return flag.load(std::memory_order_acquire); });
}

void time_valid(benchmark::State& state, size_t size) {
  const Tree tree(size, 10);
  const Guard guard(*tree.nodes[0]);
  TORCH_CHECK(guard.valid());
  time_checks(state, [&] { return guard.valid(); });
}

bool any_hook_under(const torch::nn::Module& root) {
  std::vector<const torch::nn::Module*> pending{&root};
  while (!pending.empty()) {
    const torch::nn::Module& module = *pending.back();
    pending.pop_back();
    const auto* hookable = module.as<Hookable>();
    if (hookable != nullptr && hookable->has_hooks()) return true;
    for (const auto& child : module.children()) pending.push_back(child.get());
  }
  return false;
}

void time_walk(benchmark::State& state, size_t size) {
  const Tree tree(size, 10);
  while (state.KeepRunning()) benchmark::DoNotOptimize(any_hook_under(*tree.nodes[0]));
}

// An iteration is one module.
void time_creation(benchmark::State& state, size_t size, size_t width) {
  const Tree tree(size, width);
  while (state.KeepRunningBatch(size)) TORCH_CHECK(Guard(*tree.nodes[0]).valid());
}

void time_adding(benchmark::State& state, size_t size) {
  const Tree tree(size, 10);
  const Guard guard(*tree.nodes[0]);
  while (state.KeepRunning()) tree.nodes.back()->register_forward_hook([](Call&) {}).remove();
}

// An iteration is one hook.
void time_many_hooks(benchmark::State& state, int count) {
  while (state.KeepRunningBatch(count)) {
    Node node;
    for (int i = 0; i < count; ++i)
      node.register_forward_hook([](Call&) {}, {.prepend = i % 2 == 0});
  }
}

nn::Sequential sixty_layers() {
  nn::Sequential model;
  for (int i = 0; i < 30; ++i) {
    model->push_back(nn::Linear(8, 8));
    model->push_back(nn::ReLU());
  }
  return model;
}

void time_verify(benchmark::State& state) {
  const nn::Sequential model = sixty_layers();
  Guard guard(*model);
  while (state.KeepRunning()) TORCH_CHECK(guard.verify());
}

// The compiled body does nothing.
void time_substitute(benchmark::State& state, bool sealed, bool live) {
  nn::Sequential model = sixty_layers();
  const Substitution installed = model->substitute(
      [](const at::Tensor& x) { return x; }, {.inference_only = true, .reads_live_weights = live});
  const Seal promise = sealed ? seal(model) : Seal();
  const at::NoGradGuard no_grad;
  const at::Tensor x = at::ones({8});
  model(x);  // A trial call, since other benchmarks have hooked modules.
  while (state.KeepRunning()) TORCH_CHECK(model(x).is_same(x));
}

}  // namespace

std::vector<Comparison> register_guard_benchmarks() {
  const auto add = [](const std::string& name, auto... arguments) {
    // NOLINTNEXTLINE(readability-redundant-string-cstr)
    benchmark::RegisterBenchmark(name.c_str(), arguments...)->MinTime(0.1);
    return name;
  };
  const std::string load = add("guard/atomic_load", time_load);
  std::vector<Comparison> comparisons;
  for (const size_t size : {10, 10'000}) {
    const std::string count = std::to_string(size);
    const std::string valid = add("guard/" + count + "/valid", time_valid, size);
    comparisons.push_back({"valid(), " + count + " modules", valid, {load}, 0, /*max_extra_ns=*/1});
    comparisons.push_back(
        {"the same, against a walk", valid, {add("guard/" + count + "/walk", time_walk, size)}});
  }
  // Growth would show as a tenth. Both sizes are beyond the caches, which 1000 modules fit in.
  const std::string large = add("guard/create/10000", time_creation, 10'000, 10);
  comparisons.push_back({"new guard, per module of 100000",
                         add("guard/create/100000", time_creation, 100'000, 10),
                         {large},
                         0.5});
  comparisons.push_back(
      {"the same, 10000 deep", add("guard/create/deep", time_creation, 10'000, 1), {large}, 0.5});
  comparisons.push_back({"add and remove a hook, 10000 modules",
                         add("guard/hook/10000", time_adding, 10'000),
                         {add("guard/hook/10", time_adding, 10)},
                         0.9});
  comparisons.push_back({"add a hook, one of 10000",
                         add("guard/hooks/10000", time_many_hooks, 10'000),
                         {add("guard/hooks/1000", time_many_hooks, 1'000)},
                         0.5});
  const std::string verify = add("guard/layers/verify", time_verify);
  comparisons.push_back({"a substitute's call, against verify()",
                         add("guard/layers/substitute", time_substitute, false, false),
                         {verify},
                         0.5});
  comparisons.push_back(
      {"the same, sealed", add("guard/layers/sealed", time_substitute, true, false), {verify}, 1});
  comparisons.push_back({"the same, with live weights",
                         add("guard/layers/sealed_live", time_substitute, true, true),
                         {verify},
                         10});
  return comparisons;
}

}  // namespace tenter::bench
