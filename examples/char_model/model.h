// A character model whose recurrent cell is written in plain LibTorch, and its training.
#pragma once

#include <tenter/tenter.h>
#include <torch/nn/functional/loss.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>

#include <algorithm>

#include "examples/char_model/text.h"

namespace char_model {

using torch::Tensor;

inline constexpr int64_t kEmbedding = 32;
inline constexpr int64_t kHidden = 128;
inline constexpr int64_t kSteps = 100;
inline constexpr int64_t kBatch = 16;

// A minimal gated unit: one gate both resets the state and blends in the candidate.
struct GatedCellImpl : tenter::Cell {
  GatedCellImpl(int64_t in, int64_t hidden)
      : Cell({hidden}),
        forget(register_module("forget", tenter::nn::Linear(in + hidden, hidden))),
        gate(register_module("gate", tenter::nn::Sigmoid())),
        candidate(register_module("candidate", tenter::nn::Linear(in + hidden, hidden))) {}
  tenter::nn::Linear forget;
  tenter::nn::Sigmoid gate;
  tenter::nn::Linear candidate;

 protected:
  tenter::Step step(const Tensor& x, const tenter::State& state) override {
    const Tensor f = gate(forget(torch::cat({x, state[0]}, 1)));
    const Tensor h =
        (1 - f) * state[0] + f * torch::tanh(candidate(torch::cat({x, f * state[0]}, 1)));
    return {h, {h}};
  }
};
TORCH_MODULE(GatedCell);

// Gives the logits of each next character, and moves the state on.
struct CharModelImpl : tenter::Module<Tensor(const Tensor&, tenter::State&)> {
  explicit CharModelImpl(int64_t alphabet)
      : embed(register_module("embed", tenter::nn::Embedding(alphabet, kEmbedding))),
        rnn(register_module("rnn", tenter::Recurrent(GatedCell(kEmbedding, kHidden)))),
        head(register_module("head", tenter::nn::Linear(kHidden, alphabet))) {}
  tenter::nn::Embedding embed;
  tenter::Recurrent rnn;
  tenter::nn::Linear head;

 protected:
  Tensor compute(const Tensor& characters, tenter::State& state) override {
    auto [y, last] = rnn(embed(characters), state);
    state = last;
    return head(y);
  }
};
TORCH_MODULE(CharModel);

// Starts from the same weights and draws the same batches on any device.
class Trainer {
 public:
  Trainer(const Text& text, torch::Device device)
      : text_(torch::tensor(text.characters)),
        steps_(std::min(kSteps, text_.size(0) - 1)),
        device_(device),
        model_(new_model(std::ssize(text.alphabet), device)),
        optimizer_(model_->parameters(), /*lr=*/0.005) {}

  CharModel& model() { return model_; }

  // Returns the loss.
  double train_batch() {
    const Tensor starts = torch::randint(text_.size(0) - steps_, {kBatch});
    const Tensor windows = text_.take(torch::arange(steps_ + 1).unsqueeze(1) + starts).to(device_);
    tenter::State state;
    const Tensor logits = model_(windows.slice(0, 0, steps_), state);
    const Tensor loss =
        torch::nn::functional::cross_entropy(logits.flatten(0, 1), windows.slice(0, 1).flatten());
    optimizer_.zero_grad();
    loss.backward();
    torch::nn::utils::clip_grad_norm_(model_->parameters(), 1);
    optimizer_.step();
    return loss.item<double>();
  }

  // How the next batch will run.
  tenter::Plan explain() {
    return model_->rnn->explain(
        torch::zeros({steps_, kBatch, kEmbedding}, torch::device(device_).requires_grad(true)));
  }

 private:
  static CharModel new_model(int64_t alphabet, torch::Device device) {
    torch::manual_seed(0);
    CharModel model(alphabet);
    model->to(device);
    return model;
  }

  Tensor text_;
  int64_t steps_;
  torch::Device device_;
  CharModel model_;
  torch::optim::Adam optimizer_;
};

}  // namespace char_model
