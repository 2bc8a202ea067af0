#include <gmock/gmock.h>
#include <tenter/nn.h>
#include <torch/torch.h>

#include <thread>

#include "tests/support/expect.h"
#include "tests/support/modules.h"

namespace tenter::testing {
namespace {

using torch::Tensor;

TEST(Arguments, TheBodyAndLaterHooksGetAReplacement) {
  Lambda<Tensor(const Tensor&, double)> module([](const Tensor& x, double by) { return x * by; });
  const auto add_one = [](Call& call) { call.replace_argument(1, call.argument<double>(1) + 1); };
  module.register_forward_pre_hook(add_one);
  module.register_forward_pre_hook(add_one);
  double seen = 0;
  module.register_forward_hook([&](Call& call) { seen = call.argument<double>(1); });
  module.register_full_backward_hook([](BackwardCall&) {});
  const Tensor x = leaf(1);
  module.forward(x, 3).backward();
  EXPECT_EQ(number(x.grad()), 5);
  EXPECT_EQ(seen, 5);
}

TEST(Arguments, TheCallersVariableStaysHoweverItIsPassed) {
  using Text = std::string;
  Lambda<Text(Text, const Text&, Text&, Text&&)> module(
      [](const Text& a, const Text& b, Text& c, Text&& d) {
        return a + b + std::exchange(c, "!") + Text(std::move(d));
      });
  module.register_forward_pre_hook([](Call& call) {
    for (size_t i = 0; i < call.argument_count(); ++i) call.replace_argument(i, std::to_string(i));
  });
  std::array<Text, 4> own{"a", "b", "c", "d"};
  EXPECT_EQ(module.forward(own[0], own[1], own[2], std::move(own[3])), "0123");
  EXPECT_THAT(own, ::testing::ElementsAre("a", "b", "c", "d"));
}

TEST(Arguments, AValueThatCannotBeCopiedIsReplaced) {
  Lambda<int(std::unique_ptr<int>)> module([](std::unique_ptr<int> value) { return *value; });
  module.register_forward_pre_hook(
      [](Call& call) { call.replace_argument(0, std::make_unique<int>(2)); });
  EXPECT_EQ(module.forward(std::make_unique<int>(1)), 2);
}

TEST(Arguments, AViewOutlivesWhatTheHookMadeItFrom) {
  using Sizes = at::IntArrayRef;
  Lambda<std::string(std::string_view, const char*, Sizes, at::OptionalIntArrayRef,
                     std::span<const int64_t>)>
      module([](auto a, auto b, auto c, auto d, auto e) { return c10::str(a, b, c, *d, e[0]); });
  std::string text;
  std::vector<int64_t> sizes;
  module.register_forward_pre_hook([&](Call& call) {
    text = "a";
    sizes = {1};
    call.replace_argument<std::string_view>(0, text);
    call.replace_argument(1, text.c_str());
    call.replace_argument<Sizes>(2, sizes);
    call.replace_argument<at::OptionalIntArrayRef>(3, sizes);
    call.replace_argument<std::span<const int64_t>>(4, sizes);
    text[0] = 'z';
    sizes[0] = 9;
  });
  EXPECT_EQ(module.forward("", "", {}, std::nullopt, {}), "aa[1][1]1");

  nn::ConvTranspose1d up(torch::nn::ConvTranspose1dOptions(1, 1, 3).stride(2));
  up->register_forward_pre_hook(
      [](Call& call) { call.replace_argument<std::optional<Sizes>>(1, std::vector<int64_t>{6}); });
  EXPECT_EQ(up->forward(torch::ones({1, 1, 2}), std::nullopt).size(2), 6);
  EXPECT_THAT([&] { up(torch::ones({1, 1, 2})); }, fails_with("left at its default"));
}

TEST(Arguments, ACompiledBodyGetsTheReplacement) {
  const auto module = std::make_shared<Lambda<int(int)>>([](int value) { return value; });
  module->register_forward_pre_hook([](Call& call) { call.replace_argument(0, 2); });
  const Substitution installed = module->substitute([](int value) { return -value; });
  EXPECT_EQ(module->forward(1), -2) << installed.reason();
}

TEST(Arguments, EachThreadsCallHasItsOwn) {
  Lambda<int(int)> module([](int value) { return value; });
  module.register_forward_pre_hook(
      [](Call& call) { call.replace_argument(0, 2 * call.argument<int>(0)); });
  std::vector<std::jthread> threads;
  for (const int value : {1, 2, 3}) {
    threads.emplace_back([&, value] {
      for (int round = 0; round < 1000; ++round) ASSERT_EQ(module.forward(value), 2 * value);
    });
  }
}

TEST(Arguments, MisuseIsNamed) {
  Lambda<void(const Tensor&, double, at::TensorList)> module([](const auto&...) {});
  const auto call = [&] { module.forward(torch::ones(1), 1, {}); };
  const auto with_pre_hook = [&](const Hook& hook) {
    return [&, hook] {
      const ScopedHook scoped = module.register_forward_pre_hook(hook);
      call();
    };
  };
  EXPECT_THAT(with_pre_hook([](Call& c) { c.replace_argument(1, 2); }),
              fails_with("as int", "is double"));
  EXPECT_THAT(with_pre_hook([](Call& c) { c.replace_argument(3, 2.0); }), fails_with("has 3"));
  EXPECT_THAT(with_pre_hook([](Call& c) { c.replace_argument(0, torch::ones(1)); }),
              fails_with("call.inputs"));
  EXPECT_THAT(with_pre_hook([](Call& c) { c.replace_argument(2, at::TensorList()); }),
              fails_with("call.inputs"));
  module.register_forward_hook([](Call& c) { c.replace_argument(1, 2.0); });
  EXPECT_THAT(call, fails_with("pre-forward hook"));
  EXPECT_THAT(with_pre_hook([](Call&) {}), fails_with("pre-forward hook"));
}

}  // namespace
}  // namespace tenter::testing
