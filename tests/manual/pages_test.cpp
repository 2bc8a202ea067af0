// Runs the C++ of the manual. tests/cells/streams_page_test.cpp runs that of docs/streams.md, and
// tests/package/ the README's.
#include <gmock/gmock.h>
#include <tenter/cells.h>
#include <tenter/tenter.h>
#include <torch/torch.h>

#include <filesystem>
#include <iostream>

#include "tests/support/scratch_folder.h"

using torch::Tensor;

#include <cell-hooks_page.h>
#include <cells_page.h>
#include <fusion_page.h>
#include <guards_page.h>
#include <hooks_page.h>
#include <layers_page.h>
#include <modules_page.h>
#include <saving_page.h>
#include <transformers_page.h>

namespace tutorial {
#include <tutorial_page.h>
}  // namespace tutorial

// docs/guards.md leaves this to the reader. Adding 1 shows which body ran.
Compiled compile(tenter::nn::Sequential& model) {
  const auto* const fc = tenter::as<torch::nn::Linear>(*model->children()[0]);
  return [fc](const Tensor& x) { return torch::linear(x, fc->weight, fc->bias) + 1; };
}

namespace tenter::testing {
namespace {

using ::testing::HasSubstr;

template <class Body>
std::string printed_by(const Body& body) {
  ::testing::internal::CaptureStdout();
  body();
  return ::testing::internal::GetCapturedStdout();
}

bool near(const Tensor& a, const Tensor& b) { return torch::allclose(a, b, 1e-4, 1e-5); }

// The pages write files into the working directory.
class Manual : public ::testing::Test {
 protected:
  void SetUp() override {
    torch::manual_seed(0);
    std::filesystem::current_path(folder_.path());
  }
  void TearDown() override { std::filesystem::current_path(start_); }

 private:
  std::filesystem::path start_ = std::filesystem::current_path();
  ScratchFolder folder_;
};

struct Masked : Cell {
  Masked() : Cell({64}) {}
  nn::Linear gate = register_module("gate", nn::Linear(8, 64));
  nn::Linear hh = register_module("hh", nn::Linear(64, 64));

  Step step(const Tensor& x, const State& state) override {
    Tensor h = torch::tanh(gate(x) + hh(state[0]));
    if (!state.constants().empty()) h = h * state.constant(0);
    return {h, {h}};
  }
};

TEST_F(Manual, TheTutorialPrintsWhatItSays) {
  const std::string printed = printed_by([] { tutorial::main(); });
  EXPECT_THAT(read_file(TENTER_DOCS "/tutorial.md"), HasSubstr("```text\n" + printed + "```"));
}

TEST_F(Manual, Cells) {
  const Tensor x = torch::randn({5, 2, 8});
  const Tensor scores = torch::einsum("tbk,sbk->bts", {x, x}).tril();
  EXPECT_TRUE(near(linear_attention(x, x, x, torch::ones({1})),
                   torch::einsum("bts,sbv->tbv", {scores, x})));
  run_elman(x, x);

  const Tensor lengths = torch::tensor({5, 2});
  Recurrent rnn(std::make_shared<Masked>(), {.fusion = Fusion::kRequired});
  run_padded(rnn, x, lengths, torch::rand({5, 2}) < 0.3);

  const auto step = [](const Tensors& state, const Tensors& row) -> Scanned {
    return {state, {mean_of_running_rows(row[0]).expand_as(row[0])}};
  };
  const Tensor means =
      scan(step, {x[0]}, {x}, {.fusion = Fusion::kOff, .lengths = lengths}).outputs[0];
  EXPECT_TRUE(near(means[1][0], x[1].mean(0)));
  EXPECT_TRUE(near(means[2][0], x[2][0]));
}

TEST_F(Manual, CellHooks) {
  const Tensor x = torch::randn({5, 2, 8});
  const Tensor down = torch::randn({64, 2}).requires_grad_();
  Recurrent rnn(std::make_shared<Masked>(), {.fusion = Fusion::kRequired});
  add_adapter(rnn, down, torch::randn({2, 64}) / 64);
  EXPECT_EQ(saliency_of_gate(rnn, x).sizes(), at::IntArrayRef({5, 2, 64}));
  EXPECT_GT(down.grad().norm().item<float>(), 0);
}

TEST_F(Manual, Fusion) {
  const Tensor x = torch::ones({3, 2, 4}).requires_grad_();
  const auto step = [](const Tensors& state, const Tensors& row) -> Scanned {
    return {state, {5 * ClipGradient::apply(row[0])}};
  };
  scan(step, {torch::zeros({2})}, {x}, {.fusion = Fusion::kRequired}).outputs[0].sum().backward();
  EXPECT_TRUE(x.grad().equal(torch::ones_like(x)));
}

TEST_F(Manual, Layers) {
  EXPECT_NE(printed_by([] { run_lstm(torch::randn({3, 2, 64}), torch::tensor({3, 1})); }), "");
  run_stacked(torch::randn({2, 3, 8}));
}

TEST_F(Manual, Transformers) {
  EXPECT_EQ(attention_without_head_3(torch::randn({5, 2, 64})).sizes(),
            at::IntArrayRef({2, 8, 5, 5}));
}

TEST_F(Manual, Hooks) {
  const Tensor x = torch::randn({2, 8});
  nn::Linear fc(8, 8);
  steer(fc, torch::ones({8}));
  EXPECT_FALSE(fc->has_hooks());

  Batch batch{x, {x, x}};
  int tensors = 0;
  for_each_tensor(batch, [&](auto& /*tensor*/) { ++tensors; });
  EXPECT_EQ(tensors, 3);

  nn::Sequential model({{"features", nn::Sequential(nn::Linear(8, 8))}, {"fc", fc}});
  EXPECT_TRUE(near(gradient_times_activation(model, x), model(x)));
  EXPECT_THAT(printed_by([&] { inspect(model, x); }), HasSubstr("features.0"));

  nn::Sequential layers(nn::Linear(8, 8), nn::ReLU(), nn::Linear(8, 8));
  nn::LSTM lstm(8, 8);
  regularize(layers, lstm);
  EXPECT_TRUE(state_dict(*layers).contains("0.parametrizations.weight.original0"));
  EXPECT_TRUE(lstm->explain(x.unsqueeze(0)).fused);
}

TEST_F(Manual, Modules) {
  EXPECT_NE(printed_by([] { hook_a_block(); }), "");
  EXPECT_THAT(printed_by([] { build_and_call(torch::ones({1, 4})); }), HasSubstr("Identity"));

  Head head(3);
  const Tensor before = head->fc->weight.clone();
  initialise(*head);
  EXPECT_FALSE(head->fc->weight.equal(before));

  const Tensor x = torch::randn({2, 128});
  EXPECT_TRUE(copy_of(torch::nn::Sequential(head))->forward(x).equal(head(x)));

  nn::Sequential tied({{"embedding", nn::Embedding(5, 4)}, {"head", nn::Linear(4, 5)}});
  EXPECT_EQ(tie_and_optimize(*tied).param_groups()[0].params().size(), 2);
}

TEST_F(Manual, Guards) {
  const Tensor x = torch::randn({2, 4});
  nn::Sequential encoder(nn::Linear(4, 4));
  const Tensor original = encoder(x);
  EXPECT_TRUE(near(run_guarded(encoder, x), original + 1));
  EXPECT_TRUE(near(predict(encoder, x), original));

  int replays = 0;
  const auto recorder = [&](const TensorFunction& /*function*/, at::TensorList /*inputs*/) {
    return RecordedGraph{{original.detach()}, [&] { ++replays; }};
  };
  printed_by([&] { serve(encoder, {x, x, x}, recorder); });
  EXPECT_EQ(replays, 2);

  nn::Sequential model({{"encoder", encoder}});
  const Substitution installed = speed_up(*model, compile(encoder));
  const torch::NoGradGuard no_grad;
  model(x);  // This one may be the trial call.
  EXPECT_TRUE(near(model(x), original + 1));
}

void write_as_python(const c10::IValue& value, const std::string& path) {
  const std::vector<char> bytes = torch::pickle_save(value);
  write_file(path, {bytes.begin(), bytes.end()});
}

TEST_F(Manual, Saving) {
  nn::Linear fc(2, 3);
  c10::Dict<std::string, Tensor> weights;
  weights.insert("weight", torch::ones({3, 2}));
  weights.insert("bias", torch::ones({3}));
  write_as_python(weights, "from_python.pt");
  c10::impl::GenericDict run(c10::StringType::get(), c10::AnyType::get());
  run.insert("model", weights);
  run.insert("epoch", 7);
  write_as_python(run, "run.pt");

  fc->register_forward_hook(Scale{2});
  round_trip(*fc);
  EXPECT_TRUE(fc(torch::ones({2})).equal(torch::full({3}, 6.F)));
  load_without_hooks(*fc);
  EXPECT_FALSE(fc->has_hooks());
  EXPECT_EQ(take_weights(*fc), 7);

  torch::optim::Adam adam(fc->parameters());
  EXPECT_EQ(resume(*fc, adam), 0);
  end_epoch(*fc, adam, 3);
  EXPECT_EQ(resume(*fc, adam), 3);

  accept_old_name(fc);
  const Tensor kernel = torch::randn({2, 3});
  load_state_dict(*fc, {{"kernel", kernel}, {"bias", torch::ones({3})}});
  EXPECT_TRUE(fc->weight.equal(kernel.t()));
}

}  // namespace
}  // namespace tenter::testing
