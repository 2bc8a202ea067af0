// What a guard costs to ask and to make, and a hook to add, in a small model and a large one.
#include <benchmark/benchmark.h>
#include <tenter/guard.h>
#include <tenter/module.h>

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

}  // namespace

std::vector<Comparison> register_guard_benchmarks() {
  const auto add = [](const std::string& name, auto... arguments) {
    benchmark::RegisterBenchmark(name.c_str(), arguments...);  // NOLINT(*-redundant-string-cstr)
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
  return comparisons;
}

}  // namespace tenter::bench
