// Traced hooks in streams.
#include <torch/torch.h>

#include "tests/support/expect.h"
#include "tests/support/hookable_gru.h"
#include "tests/support/plain_loop.h"
#include "tests/support/saved_hooks.h"
#include "tests/support/scratch_folder.h"

namespace tenter::testing {
namespace {

using torch::Tensor;

class TracedStreams : public ::testing::Test {
 protected:
  ~TracedStreams() override { remove_all_global_hooks(); }

  Tensor streamed(Stream& stream) const {
    const Tensor y = torch::empty({x.size(0), 1, stream.output_features()});
    stream.process(x.narrow(0, 0, 2), y.narrow(0, 0, 2));
    stream.process(x.narrow(0, 2, 4), y.narrow(0, 2, 4));
    return y;
  }

  Warnings warnings;
  std::shared_ptr<HookableGru> cell = std::make_shared<HookableGru>(3, 4);
  Recurrent rnn{cell, {.fusion = Fusion::kOff}};
  Tensor x = torch::randn({6, 1, 3});
  Gain gain{torch::tensor({0.5F})};
};

TEST_F(TracedStreams, TakeInLocalAndGlobalHooks) {
  const Tensor plain = std::get<0>(rnn(x));
  cell->next->register_forward_hook(gain, {.traced = true});
  rnn->register_full_backward_hook([](BackwardCall& /*call*/) {}, {.traced = true});
  register_module_forward_pre_hook(
      [](Call& call) {
        if (as<torch::nn::Linear>(call.module()) != nullptr) call.inputs[0] = call.inputs[0].sin();
      },
      {.traced = true});
  Stream stream = rnn->stream();
  EXPECT_TRUE(is_close(streamed(stream), std::get<0>(rnn(x))));
  EXPECT_FALSE(is_close(std::get<0>(rnn(x)), plain));
}

TEST_F(TracedStreams, TakeThemInForEachLayerOfAStack) {
  nn::LSTM lstm(torch::nn::LSTMOptions(3, 4).num_layers(2));
  find(*lstm, "l1.cell").register_forward_hook(gain, {.traced = true});
  register_module_forward_hook([](Call& /*call*/) {}, {.traced = true});
  Stream stream = lstm->stream();
  EXPECT_TRUE(is_close(streamed(stream), std::get<0>(lstm(x))));
}

TEST_F(TracedStreams, RefuseToAddOrRemoveAny) {
  const ScratchFolder folder;
  save(*rnn, folder / "unhooked.safetensors");
  const HookHandle own = cell->next->register_forward_hook(gain, {.traced = true});
  const HookHandle global = register_module_forward_hook([](Call&) {}, {.traced = true});
  {
    const Stream stream = rnn->stream();
    EXPECT_THAT([&] { cell->gate->register_forward_hook(gain, {.traced = true}); },
                fails_with("sealed"));
    for (const std::function<void()>& remove : std::vector<std::function<void()>>{
             [&] { own.remove(); }, [&] { own.remove_and_wait(); }, [&] { global.remove(); },
             [&] { cell->next->remove_all_hooks(); }, remove_all_global_hooks,
             [&] { load(*rnn, folder / "unhooked.safetensors"); }}) {
      EXPECT_THAT(remove, fails_with("remove", "Destroy the stream"));
    }
    EXPECT_TRUE(cell->next->has_hooks() && has_global_hooks());
  }
  own.remove();
  global.remove();
  EXPECT_FALSE(cell->next->has_hooks() || has_global_hooks());
}

TEST_F(TracedStreams, KeepAScopedHookUntilTheLastOfThemEnds) {
  std::optional<Stream> first;
  std::optional<Stream> second;
  {
    const ScopedHook scoped = cell->next->register_forward_hook(gain, {.traced = true});
    first = rnn->stream();
    second = rnn->stream();
  }
  EXPECT_THAT(warnings.messages, ::testing::ElementsAre(::testing::HasSubstr("ScopedHook")));
  first.reset();
  EXPECT_TRUE(is_close(streamed(*second), std::get<0>(rnn(x))));
  second.reset();
  EXPECT_FALSE(cell->next->has_hooks());
}

TEST_F(TracedStreams, RefuseAHookThatTheyWouldSkip) {
  const auto expect_refused = [&](const ScopedHook& /*hook*/, const char* reason) {
    EXPECT_THAT([&] { rnn->stream(); }, fails_with(reason));
  };
  expect_refused(cell->gate->register_forward_hook(gain), "only traced hooks");
  expect_refused(rnn->register_forward_hook(gain, {.traced = true}), "the whole call");
  expect_refused(register_module_forward_hook(gain, {.traced = true}), "the whole call");
  expect_refused(
      rnn->register_forward_pre_hook([](Call& call) { call.inputs[0].mul_(2); }, {.traced = true}),
      "the whole call");
  for (const char* path : {"", "cell.gate"}) {
    const Capture capture(*rnn, {path});
    EXPECT_THAT([&] { rnn->stream(); }, fails_with("stream"));
  }
}

}  // namespace
}  // namespace tenter::testing
