#include <torch/torch.h>

#include <map>
#include <stdexcept>

#include "tests/support/allocations.h"
#include "tests/support/expect.h"
#include "tests/support/modules.h"

namespace {

struct Batch {
  torch::Tensor images, mask;
  int label;
};

}  // namespace

template <>
struct tenter::Flatten<Batch> {
  static void visit(Batch& batch, auto&& on_tensor) {
    on_tensor(batch.images);
    if (batch.mask.defined()) on_tensor(batch.mask);
  }
};

namespace tenter::testing {
namespace {

using torch::Tensor;

class Calls : public ::testing::Test {
 protected:
  int call() { return module.forward(torch::tensor(3)).item<int>(); }

  Log log;
  bool body_throws = false;
  Lambda<Tensor(const Tensor&)> module{[this](const Tensor& x) {
    log.add("body");
    if (body_throws) throw std::domain_error("body");
    return x * 2;
  }};
};

void add_ten_to_each(Call::Tensors& tensors) {
  for (Tensor& tensor : tensors) {
    if (tensor.defined()) tensor = tensor + 10;
  }
}

TEST_F(Calls, PrependedHooksRunFirst) {
  for (int i = 0; i < 5; ++i) {
    module.register_forward_hook(log.hook(std::to_string(i)), {.prepend = i == 1 || i == 4});
  }
  call();
  EXPECT_EQ(log.take(), "body 4 1 0 2 3");
}

TEST_F(Calls, GlobalHooksRunBeforeLocalOnes) {
  module.register_forward_pre_hook(log.hook("pre"), {.prepend = true});
  module.register_forward_hook(log.hook("post"), {.prepend = true});
  const ScopedHook pre(register_module_forward_pre_hook(log.hook("g.pre")));
  const ScopedHook post(register_module_forward_hook(log.hook("g.post")));
  call();
  EXPECT_EQ(log.take(), "g.pre pre body g.post post");
}

TEST_F(Calls, ReplacementsChain) {
  module.register_forward_pre_hook([](Call& c) { c.inputs[0] = c.inputs[0] + 1; });
  module.register_forward_hook([](Call& c) { c.outputs[0] = c.outputs[0] + c.inputs[0]; });
  module.register_forward_hook([](Call& c) { c.outputs[0] = c.outputs[0] * 10; });
  const Tensor x = torch::tensor(3);
  EXPECT_EQ(module.forward(x).item<int>(), 120);
  EXPECT_EQ(x.item<int>(), 3);
}

TEST_F(Calls, ARemovalTakesEffectOnTheNextCall) {
  HookHandle a;
  HookHandle b;
  a = module.register_forward_hook([&](Call&) {
    log.add("a");
    a.remove();
    b.remove();
  });
  b = module.register_forward_hook(log.hook("b"));
  call();
  call();
  EXPECT_EQ(log.take(), "body a b body");
}

TEST_F(Calls, AForwardHookAddedByAPreHookRunsInThatCall) {
  module.register_forward_pre_hook(
      [&](Call& c) { c.module().register_forward_hook(log.hook("new")); });
  call();
  EXPECT_EQ(log.take(), "body new");
}

TEST_F(Calls, OnlyAlwaysCallHooksRunWhenTheBodyThrows) {
  body_throws = true;
  module.register_forward_hook(log.hook("plain"));
  module.register_forward_hook(
      [&](Call& c) {
        log.add("outputs=" + std::to_string(c.outputs.size()));
        throw std::range_error("hook");
      },
      {.always_call = true});
  module.register_forward_hook(log.hook("second"), {.always_call = true});
  const Warnings warnings;
  EXPECT_THROW(call(), std::domain_error);
  EXPECT_EQ(log.take(), "body outputs=0 second");
  EXPECT_EQ(warnings.messages.size(), 1);
}

TEST_F(Calls, AlwaysCallHooksRunOnceWhenAHookThrows) {
  module.register_forward_hook(log.hook("early"), {.always_call = true});
  module.register_forward_hook([](Call&) { throw std::range_error("hook"); });
  module.register_forward_hook(log.hook("plain"));
  module.register_forward_hook([&](Call& c) { log.add(std::to_string(c.outputs[0].item<int>())); },
                               {.always_call = true});
  EXPECT_THROW(call(), std::range_error);
  EXPECT_EQ(log.take(), "body early 6");
}

TEST_F(Calls, ChangingTheNumberOfTensorsIsAnError) {
  module.register_forward_hook([](Call& c) { c.outputs.clear(); });
  EXPECT_THAT([&] { call(); }, fails_with("Lambda", "left 0 tensors in call.outputs", "1 were"));
}

TEST_F(Calls, LeavingNoTensorWhereOneIsNeededIsAnError) {
  module.register_forward_pre_hook([](Call& c) { c.inputs[0] = Tensor(); });
  EXPECT_THAT([&] { call(); }, fails_with("Lambda", "undefined tensor in call.inputs[0]"));
}

TEST_F(Calls, AHookThatRemovesItselfOrALaterOneStillEndsThatCall) {
  HookHandle a;
  a = module.register_forward_hook([&](Call&) {
    log.add("a");
    a.remove();
  });
  const HookHandle b = module.register_forward_hook(log.hook("b"));
  call();
  call();
  EXPECT_EQ(log.take(), "body a b body b");
  module.register_forward_hook(
      [&](Call&) {
        log.add("a");
        b.remove();
      },
      {.prepend = true});
  call();
  call();
  EXPECT_EQ(log.take(), "body a b body a");
}

TEST_F(Calls, AHookMayCallItsOwnModule) {
  module.register_forward_hook([&](Call& c) {
    if (c.outputs[0].item<int>() < 20) c.outputs[0] = module.forward(c.outputs[0]);
  });
  EXPECT_EQ(call(), 24);
}

TEST(Signatures, AHookReadsOtherArgumentsByType) {
  Lambda<Tensor(const Tensor&, double, const std::string&)> module(
      [](const Tensor& x, double, const std::string&) { return x; });
  module.register_forward_hook([](Call& call) {
    EXPECT_EQ(call.argument_count(), 3);
    EXPECT_EQ(call.argument<std::string>(2), "mean");
    EXPECT_THAT([&] { call.argument<int>(1); }, fails_with("as int", "is double"));
    EXPECT_THAT([&] { call.argument<int>(3); }, fails_with("argument 3", "has 3"));
    call.outputs[0] = call.outputs[0] * call.argument<double>(1);
  });
  EXPECT_EQ(number(module.forward(torch::ones(1), 2.5, "mean")), 2.5);
}

TEST(Signatures, AUsersStructIsFlattenedGoingInAndComingOut) {
  Lambda<Batch(const Batch&)> module([](const Batch& batch) { return batch; });
  module.register_forward_pre_hook([](Call& call) { add_ten_to_each(call.inputs); });
  module.register_forward_hook([](Call& call) { add_ten_to_each(call.outputs); });
  const Batch given{torch::tensor(1), torch::tensor(2), 7};
  const Batch result = module.forward(given);
  EXPECT_EQ(number(result.images), 21);
  EXPECT_EQ(number(result.mask), 22);
  EXPECT_EQ(result.label, 7);
  EXPECT_EQ(number(given.images), 1);
}

TEST(Signatures, NestedTensorsAreFlattenedInOrder) {
  using Pair = std::tuple<Tensor, std::vector<Tensor>>;
  using Named = std::map<std::string, Tensor>;
  Lambda<Pair(const Named&, int, std::optional<Tensor>, at::TensorList)> module(
      [](const Named& named, int factor, const std::optional<Tensor>& absent, at::TensorList list) {
        EXPECT_FALSE(absent.has_value());
        return Pair{named.at("a") * factor, list.vec()};
      });
  module.register_forward_pre_hook([](Call& call) {
    ASSERT_EQ(call.inputs.size(), 4);
    EXPECT_FALSE(call.inputs[1].defined());
    add_ten_to_each(call.inputs);
  });
  module.register_forward_hook([](Call& call) { add_ten_to_each(call.outputs); });

  const auto [first, rest] = module.forward({{"a", torch::tensor(1)}}, 2, std::nullopt,
                                            {torch::tensor(2), torch::tensor(3)});
  EXPECT_EQ(first.item<int>(), 32);
  EXPECT_EQ(rest[0].item<int>(), 22);
  EXPECT_EQ(rest[1].item<int>(), 23);
}

TEST(Signatures, EachArgumentGetsItsOwnReplacement) {
  using List = std::vector<Tensor>;
  Lambda<Tensor(const Tensor&, const List&, const Tensor&, Tensor)> module(
      [](const Tensor& a, const List& list, const Tensor& b, const Tensor& c) {
        return torch::stack({a, list[0], list[1], b, c});
      });
  const Tensor x = torch::tensor(1);
  const auto call = [&] { return module.forward(x, {x + 1, x + 2}, x + 3, x + 4); };
  module.register_forward_hook([](Call& /*call*/) {});
  EXPECT_TRUE(call().equal(torch::arange(1, 6)));
  module.register_forward_pre_hook([](Call& call) { add_ten_to_each(call.inputs); });
  EXPECT_TRUE(call().equal(torch::arange(11, 16)));
  EXPECT_EQ(x.item<int>(), 1);
}

TEST(Signatures, AHookCanFillAndEmptyAnOptional) {
  Lambda<bool(const std::optional<Tensor>&)> module(
      [](const auto& mask) { return mask.has_value(); });
  module.register_forward_pre_hook(
      [](Call& call) { call.inputs[0] = call.inputs[0].defined() ? Tensor() : torch::ones(1); });
  EXPECT_TRUE(module.forward(std::nullopt));
  EXPECT_FALSE(module.forward(torch::ones(1)));
}

TEST(Signatures, ReferencesAndMoveOnlyValuesPassThrough) {
  Lambda<std::unique_ptr<int>(std::unique_ptr<int>, int&, std::vector<Tensor>&)> module(
      [](std::unique_ptr<int> owned, int& count, std::vector<Tensor>& list) {
        ++count;
        list.push_back(torch::ones(1));
        return owned;
      });
  Log log;
  module.register_forward_pre_hook(log.hook("pre"));
  int count = 0;
  std::vector<Tensor> list;
  EXPECT_EQ(*module.forward(std::make_unique<int>(5), count, list), 5);
  EXPECT_EQ(count, 1);
  EXPECT_EQ(list.size(), 1);
  EXPECT_EQ(log.take(), "pre");
}

TEST(Signatures, ATensorTakenByValueIsStillThereForForwardHooks) {
  Lambda<Tensor(Tensor)> module([](Tensor x) { return x; });
  module.register_forward_hook(
      [](Call& call) { call.outputs[0] = call.outputs[0] + call.inputs[0]; });
  EXPECT_EQ(module.forward(torch::tensor(4)).item<int>(), 8);
}

TEST(UnhookedCall, NeitherAllocatesNorCountsAReferenceAlsoAfterAHookHasGone) {
  Lambda<size_t(const Tensor&)> module([](const Tensor& x) { return x.use_count(); });
  const Tensor x = torch::ones(1);
  const HookHandle handle = module.register_forward_hook([](Call&) {});
  EXPECT_GT(module.forward(x), 1);
  handle.remove();
  const int64_t before = allocation_count();
  const size_t references = module.forward(x);
  EXPECT_EQ(allocation_count(), before);
  EXPECT_EQ(references, 1);
}

}  // namespace
}  // namespace tenter::testing
