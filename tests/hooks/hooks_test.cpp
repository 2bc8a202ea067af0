#include <tenter/nn.h>
#include <torch/torch.h>

#include <atomic>
#include <optional>
#include <thread>

#include "tests/support/expect.h"
#include "tests/support/modules.h"

namespace tenter::testing {
namespace {

using torch::Tensor;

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
}

}  // namespace
}  // namespace tenter::testing
