#include <tenter/nn.h>
#include <torch/torch.h>

#include <atomic>
#include <optional>
#include <thread>

#include "tests/support/allocations.h"
#include "tests/support/expect.h"
#include "tests/support/modules.h"

namespace tenter::testing {
namespace {

TEST(Hooks, StateFollowsTheLists) {
  Doubler module;
  EXPECT_FALSE(module->has_hooks());
  const HookHandle before = module->register_forward_pre_hook([](Call&) {});
  const HookHandle after = module->register_forward_hook([](Call&) {});
  before.remove();
  before.remove();
  EXPECT_TRUE(module->has_hooks());
  after.remove();
  EXPECT_FALSE(module->has_hooks());
  EXPECT_FALSE(module->call_is_hooked());
}

TEST(Hooks, GlobalHooksAreNotAModulesOwn) {
  Doubler module;
  {
    const ScopedHook global(register_module_forward_pre_hook([](Call&) {}));
    EXPECT_TRUE(has_global_hooks());
    EXPECT_TRUE(module->call_is_hooked());
    EXPECT_FALSE(module->has_hooks());
  }
  EXPECT_FALSE(has_global_hooks());
}

TEST(Hooks, HandleOutlivesAModuleOnTheStackAndKeepsNothingAlive) {
  auto capture = std::make_shared<int>();
  HookHandle handle;
  handle.remove();
  {
    DoublerImpl module;
    handle = module.register_forward_hook([capture](Call&) {});
    EXPECT_EQ(capture.use_count(), 2);
  }
  EXPECT_EQ(capture.use_count(), 1);
  handle.remove();
}

TEST(Hooks, CanBeAddedInAConstructor) {
  struct SelfHooking : DoublerImpl {
    SelfHooking() : handle(register_forward_hook([](Call& call) { call.outputs[0] += 1; })) {}
    HookHandle handle;
  };
  SelfHooking module;
  EXPECT_EQ(module.forward(torch::tensor(3)).item<int>(), 7);
  module.handle.remove();
  EXPECT_EQ(module.forward(torch::tensor(3)).item<int>(), 6);
}

TEST(Hooks, ACopyHasItsOwnHooksAndTheyReceiveIt) {
  DoublerImpl original;
  const Hookable* seen = nullptr;
  const HookHandle handle =
      original.register_forward_hook([&](Call& call) { seen = &call.module(); });
  DoublerImpl copy = original;
  handle.remove();
  EXPECT_FALSE(original.has_hooks());
  copy.forward(torch::ones(1));
  EXPECT_EQ(seen, &copy);
  copy = original;
  EXPECT_FALSE(copy.has_hooks());
}

TEST(Hooks, HandlesFollowAMove) {
  std::optional<DoublerImpl> original(std::in_place);
  const HookHandle handle = original->register_forward_hook([](Call&) {});
  const DoublerImpl moved = std::move(*original);
  original.reset();
  EXPECT_TRUE(moved.has_hooks());
  handle.remove();
  EXPECT_FALSE(moved.has_hooks());
}

TEST(Hooks, DestroyingAHookMayRemoveAnother) {
  Doubler module;
  auto other = std::make_shared<ScopedHook>(module->register_forward_hook([](Call&) {}));
  module->register_forward_hook([other = std::move(other)](Call&) {}).remove();
  EXPECT_FALSE(module->has_hooks());
}

TEST(Hooks, EveryCallAfterARegistrationRunsTheHookWhileOtherThreadsEdit) {
  Lambda<void()> module([] {});
  std::atomic<int> missed = 0;
  const auto work = [&] {
    for (int i = 0; i < 2000; ++i) {
      auto ran = std::make_shared<std::atomic<bool>>(false);
      const ScopedHook hook(module.register_forward_hook([ran](Call&) { *ran = true; }));
      module.forward();
      if (!*ran) ++missed;
    }
  };
  {
    const std::jthread first(work);
    const std::jthread second(work);
  }
  EXPECT_EQ(missed, 0);
  EXPECT_FALSE(module.has_hooks());
}

TEST(Hooks, AddingOrRemovingOneAllocatesNoMoreAmongMany) {
  const auto bytes_among = [](int count) {
    Doubler module;
    for (int i = 0; i < count; ++i) module->register_forward_hook([](Call&) {});
    const int64_t before = allocated_bytes();
    module->register_forward_hook([](Call&) {}, {.prepend = true}).remove();
    return allocated_bytes() - before;
  };
  EXPECT_EQ(bytes_among(1000), bytes_among(1));
}

TEST(Hooks, AnEmptyFunctionIsRefused) {
  Doubler module;
  EXPECT_THAT([&] { module->register_forward_hook({}); }, fails_with("callable"));
  EXPECT_FALSE(module->has_hooks());
}

TEST(Hooks, FindFollowsAPathThroughStockModules) {
  nn::Linear fc(2, 2);
  torch::nn::Sequential inner(torch::nn::ReLU(), fc);
  torch::nn::Module root;
  root.register_module("body", inner);
  EXPECT_EQ(&find(root, "body.1"), fc.get());
  EXPECT_EQ(&find(*fc, ""), fc.get());
  EXPECT_THAT([&] { find(root, "body.0"); }, fails_with("ReLU", "tenter::Hooked"));
  EXPECT_THAT([&] { find(root, "body.7"); }, fails_with("\"body.7\"", "{0, 1}"));
  EXPECT_THAT([&] { find(root, "1"); }, fails_with("{body}", "It has a \"body.1\""));
}

TEST(Hooks, FindNamesTheNearestChildrenFirst) {
  ScalerPair pair;
  EXPECT_THAT([&] { find(*pair, "secnod"); }, fails_with("\"secnod\"", "{second, first}"));
}

TEST(Hooks, FindExplainsAChildThatIsNeverCalledOrThatLibTorchBuilds) {
  Hooked<torch::nn::MultiheadAttention> attention(4, 2);
  EXPECT_THAT([&] { find(*attention, "out_proj"); },
              fails_with("never calls it", "tenter::nn::MultiheadAttention"));
  Hooked<torch::nn::TransformerEncoderLayer> layer(4, 2);
  EXPECT_THAT([&] { find(*layer, "linear1"); }, fails_with("LibTorch builds it inside"));
}

TEST(Hooks, AreListedInRunningOrderAndRemovedTogether) {
  Doubler module;
  const auto first = [](Call&) {};
  const auto prepended = [](Call&) {};
  module->register_full_backward_hook([](BackwardCall&) {});
  module->register_forward_hook(first, {.always_call = true});
  module->register_forward_hook(prepended, {.prepend = true});
  const ScopedHook observer = module->register_observer({});
  const std::vector<HookInfo> hooks = module->hooks();
  ASSERT_EQ(hooks.size(), 3);
  EXPECT_EQ(*hooks[0].type, typeid(prepended));
  EXPECT_TRUE(hooks[1].options.always_call);
  EXPECT_EQ(hooks[2].kind, HookKind::kBackward);
  hooks[0].handle.remove();
  EXPECT_EQ(*module->hooks()[0].type, typeid(first));
  module->remove_all_hooks();
  EXPECT_FALSE(module->has_hooks());

  register_module_full_backward_pre_hook([](BackwardCall&) {});
  EXPECT_EQ(global_hooks().at(0).kind, HookKind::kBackwardPre);
  remove_all_global_hooks();
  EXPECT_FALSE(has_global_hooks());
}

TEST(Hooks, AScopedHookEndsWithItsScopeOrAnAssignmentUnlessReleased) {
  Doubler module;
  const auto add = [&] { return module->register_forward_hook([](Call&) {}); };
  {
    ScopedHook scoped = add();
    scoped = add();
    EXPECT_EQ(module->hooks().size(), 1);
  }
  EXPECT_FALSE(module->has_hooks());
  ScopedHook(add()).release();
  EXPECT_TRUE(module->has_hooks());
}

TEST(Hooks, RemoveAndWaitRefusesToWaitInsideAHook) {
  Doubler module;
  HookHandle handle;
  handle = module->register_forward_hook([&](Call&) { handle.remove_and_wait(); });
  EXPECT_THAT([&] { module(torch::ones(1)); }, fails_with("inside a hook", "remove()"));
}

TEST(Clone, HasItsOwnWeightsAndEachHookOnceAndTheOldHandleMissesIt) {
  ScalerPair pair;
  std::vector<const Hookable*> seen;
  const HookHandle handle =
      pair->first->register_forward_hook([&](Call& call) { seen.push_back(&call.module()); });
  pair->first->weight.detach().fill_(5);
  pair->second->eval();
  const auto copy = clone_of(*pair);
  handle.remove();
  pair->first->weight.detach().zero_();

  EXPECT_EQ(number(copy->forward(torch::ones(1))), 10);
  EXPECT_THAT(seen, ::testing::ElementsAre(copy->first.get()));
  EXPECT_FALSE(pair->first->has_hooks());
  EXPECT_TRUE(copy->first->is_training());
  EXPECT_FALSE(copy->second->is_training());
}

TEST(Clone, DoesNotDoubleOrReviveAConstructorsHookAndLeavesTransientOnes) {
  struct SelfHooking : ScalerImpl {
    HookHandle handle = register_forward_hook([this](Call&) { ++calls; });
    int calls = 0;
    std::shared_ptr<Hookable> rebuild() const override { return std::make_shared<SelfHooking>(); }
  };
  SelfHooking module;
  module.register_forward_hook([](Call&) {}, {.transient = true});
  const auto copy = clone_of(module);
  copy->forward(torch::ones(1));
  EXPECT_EQ(copy->calls, 1);
  EXPECT_EQ(module.calls, 0);
  copy->handle.remove();
  EXPECT_FALSE(copy->has_hooks());
  EXPECT_FALSE(clone_of(*copy)->has_hooks());
}

TEST(Clone, SaysWhatAModuleHasToOverride) {
  struct Subclass : ScalerImpl {};
  EXPECT_THAT([] { Doubler()->clone(); }, fails_with("DoublerImpl", "rebuild()"));
  EXPECT_THAT([] { Subclass().clone(); }, fails_with("Subclass", "every subclass"));
}

}  // namespace
}  // namespace tenter::testing
