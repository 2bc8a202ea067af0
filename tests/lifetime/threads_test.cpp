// Hooks, guards, seals and substitutes under threads, and what they leave behind.
#include <gmock/gmock.h>
#include <tenter/capture.h>
#include <tenter/guard.h>
#include <tenter/parametrize.h>
#include <tenter/seal.h>
#include <torch/csrc/autograd/autograd.h>

#include <atomic>
#include <future>
#include <latch>
#include <thread>

#include "hooks/hook_table.h"
#include "tests/lifetime/effort.h"
#include "tests/support/modules.h"

namespace tenter::testing {
namespace {

using Work = std::function<void()>;

// Repeats each on a thread of its own.
void race(int rounds, const std::vector<Work>& all) {
  std::latch start(std::ssize(all));
  std::vector<std::jthread> threads;
  threads.reserve(all.size());
  for (const Work& work : all) {
    threads.emplace_back([&] {
      start.arrive_and_wait();
      for (int i = 0; i < rounds * effort(); ++i) {
        work();
        std::this_thread::yield();
      }
    });
  }
}

// Like a ScalerPair, but without tensors: LibTorch is not built for ThreadSanitizer.
struct Counter : Module<int(int)> {
  int compute(int x) override { return child ? child->forward(x) + 1 : x; }
  std::shared_ptr<Hookable> rebuild() const override { return make(); }
  static std::shared_ptr<Counter> make() {
    auto parent = std::make_shared<Counter>();
    parent->child = parent->register_module("child", std::make_shared<Counter>());
    return parent;
  }
  std::shared_ptr<Counter> child;
};

TEST(Threads, NoHookIsSkippedWhileOthersCallEditWatchSealAndSubstitute) {
  const auto model = Counter::make();
  const Substitution compiled = model->substitute([](int x) { return x + 1; });
  std::atomic<int> hooks_added = 0;
  const auto hook_and_call = [&](bool global) {
    const Guard guard(*model);
    // On the heap and not atomic, so that the sanitizers see a hook that runs too late.
    const auto runs = std::make_unique<int>(0);
    const Hook hook = [&runs = *runs, &model, owner = std::this_thread::get_id()](Call& call) {
      const int before = std::atomic_ref(runs).load();
      if (owner == std::this_thread::get_id() && &call.module() == model->child.get()) {
        std::atomic_ref(runs).store(before + 1);
      }
    };
    HookHandle handle;
    try {
      handle = global ? register_module_forward_hook(hook)
                      : model->child->register_forward_pre_hook(hook);
    } catch (const c10::Error& error) {
      EXPECT_THAT(error.msg(), ::testing::HasSubstr("sealed"));
      return;
    }
    ++hooks_added;
    EXPECT_FALSE(guard.valid());
    EXPECT_EQ(model->forward(1), 2);
    handle.remove_and_wait();
    EXPECT_EQ(*runs, 1);
  };
  const Work call = [&] { EXPECT_EQ(model->forward(1), 2); };
  const Work seal_briefly = [&] {
    try {
      const Seal sealed = seal(*model);
      call();
      EXPECT_FALSE(model->child->call_is_hooked());
    } catch (const c10::Error& error) {
      EXPECT_THAT(error.msg(), ::testing::HasSubstr("expected no hooks"));
    }
  };
  const Work watch = [&] {
    const Guard guard(*model, {.example = call, .on_fall = [&] { model->hooks(); }});
    const bool hooked = model->child->call_is_hooked();
    std::atomic_thread_fence(std::memory_order_acquire);
    EXPECT_FALSE(hooked && guard.valid());
    guard.reason();
  };
  const Work substitute = [&] {
    const Substitution other = model->substitute([](int x) { return x + 1; });
    const ScopedHook observer = model->child->register_observer({.after = [](const Call&) {}});
    call();
    observer.remove_and_wait();
  };
  race(300, {[&] { hook_and_call(false); }, [&] { hook_and_call(false); },
             [&] { hook_and_call(true); }, call, seal_briefly, watch, substitute});
  EXPECT_GT(hooks_added, 0);
  EXPECT_TRUE(model->child->call_is_plain());
}

TEST(Threads, HooksMayEditHooksWhileModulesAreClonedAndDestroyed) {
  const auto model = Counter::make();
  model->child->register_forward_hook([](Call& call) {
    call.module().register_forward_pre_hook([](Call&) {}, {.transient = true}).remove();
  });
  const Work clone_and_drop = [&] {
    auto copy = clone_of(*model);
    const HookHandle handle = copy->child->hooks().at(0).handle;
    const Guard guard(*copy);
    copy->forward(1);
    const std::jthread destroyer([last = std::move(copy)]() mutable { last.reset(); });
    handle.remove_and_wait();
  };
  race(100, {clone_and_drop, clone_and_drop, [&] { model->forward(1); }});
  EXPECT_EQ(model->child->hooks().size(), 1);
}

TEST(Threads, CapturesLiveUntilTheLastRunningCallEndsAndRemoveAndWaitWaits) {
  Counter module;
  auto capture = std::make_shared<int>();
  const std::weak_ptr<int> watched = capture;
  std::latch entered(1);
  std::latch may_leave(1);
  std::atomic<bool> left = false;
  const HookHandle handle = module.register_forward_hook([&, capture = std::move(capture)](Call&) {
    entered.count_down();
    may_leave.wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    left = true;
  });
  const std::jthread caller([&] { module.forward(1); });
  entered.wait();
  handle.remove();
  EXPECT_FALSE(watched.expired());
  may_leave.count_down();
  handle.remove_and_wait();
  EXPECT_TRUE(left);
  EXPECT_TRUE(watched.expired());
}

TEST(Threads, BackwardHooksCapturesAndParametrizationsServeEachThreadsOwnCall) {
  struct Normed : ScalerImpl {
    at::Tensor* parameter_member(const std::string& /*name*/) override { return &weight; }
  };
  const auto module = std::make_shared<Normed>();
  module->weight.set_requires_grad(false);
  drop_connect(*module, "weight", 0);
  const auto with = [&](double value) {
    return [&, value] {
      const Capture capture(*module, {""}, {.gradients = true});
      const torch::Tensor x = leaf(value);
      (module->forward(x) * value).backward();
      EXPECT_EQ(number(capture.output("")), 2 * value);
      EXPECT_EQ(number(capture.gradient("")), value);
      EXPECT_EQ(number(x.grad()), 2 * value);
    };
  };
  with(1)();  // LibTorch sets itself up on first use.
  race(50, {with(3), with(5)});
}

TEST(Threads, ACallMayHandAParametrizedLayerToAnotherThread) {
  struct Normed : ScalerImpl {
    at::Tensor* parameter_member(const std::string& /*name*/) override { return &weight; }
  };
  const auto inner = std::make_shared<Normed>();
  Lambda<torch::Tensor(const torch::Tensor&)> outer([&](const torch::Tensor& x) {
    auto elsewhere = std::async(std::launch::async, [&] { return inner->forward(x); });
    const torch::Tensor here = inner->forward(x);
    return here * elsewhere.get();
  });
  outer.register_module("inner", inner);
  drop_connect(outer, "inner.weight", 0);
  outer.forward(leaf(1)).backward();
  EXPECT_EQ(number(inner->parameters()[0].grad()), 4);
  {
    const torch::NoGradGuard no_grad;
    const CachedParametrizations cached(outer);
    EXPECT_EQ(number(std::async(std::launch::async, [&] { return outer.forward(leaf(1)); }).get()),
              4);
  }
  inner->parameters()[0].set_requires_grad(false);
  const Work whole = [&] { EXPECT_EQ(number(outer.forward(torch::ones({}))), 4); };
  race(30, {whole, whole, [&] { EXPECT_EQ(number(inner->forward(torch::ones({}))), 2); }});
  EXPECT_FALSE(inner->weight.defined());
}

TEST(Leaks, GraphsHooksAndModulesGoAlsoUnderCreateGraph) {
  for (const bool create_graph : {false, true}) {
    auto capture = std::make_shared<int>();
    std::weak_ptr<torch::nn::Module> module;
    std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> tensors;
    {
      ScalerPair pair;
      module = pair.ptr();
      const auto kept = std::make_shared<torch::Tensor>();
      pair->register_forward_hook([kept, capture](Call& call) { *kept = call.outputs[0]; });
      pair->first->register_full_backward_hook([&, capture](BackwardCall& call) {
        tensors.emplace_back(call.grad_inputs[0].getIntrusivePtr());
        tensors.emplace_back(call.grad_outputs[0].getIntrusivePtr());
      });
      const torch::Tensor x = leaf(3);
      tensors.emplace_back(x.getIntrusivePtr());
      torch::autograd::grad({pair(x).square()}, {x}, {}, create_graph, create_graph);
      // Stops short of the inputs, so that the hook's gradients are never picked up.
      torch::autograd::grad({pair(x).square()}, {pair->first->weight}, {}, create_graph,
                            create_graph);
    }
    EXPECT_TRUE(module.expired());
    EXPECT_EQ(capture.use_count(), 1);
    EXPECT_EQ(tensors.size(), 3);
    for (const auto& tensor : tensors) EXPECT_TRUE(tensor.expired());
  }
}

TEST(Leaks, DeadGuardsSealsAndSubstitutesLeaveNothingOnAModule) {
  const auto model = Counter::make();
  const auto capture = std::make_shared<int>();
  const auto& table = detail::table_of(*model->child);
  {
    const Guard guard(*model, {.on_fall = [capture] {}});
    const Seal sealed = seal(*model);
    const Substitution compiled = model->substitute([capture](int x) { return x + 1; });
    EXPECT_EQ(table.use_count(), 4);
  }
  EXPECT_EQ(table.use_count(), 1);
  EXPECT_EQ(capture.use_count(), 1);
  EXPECT_TRUE(model->call_is_plain());
  model->child->register_forward_hook([](Call&) {});  // Would tell a watcher that had stayed.
}

}  // namespace
}  // namespace tenter::testing
