// Trains a character model whose recurrent cell is defined right here, then hooks one of its gates,
// and saves it with a hook.
#include <tenter/tenter.h>
#include <torch/nn/functional/loss.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <iostream>

#include "examples/char_model/text.h"

namespace {

using torch::Tensor;

constexpr int64_t kEmbedding = 32;
constexpr int64_t kHidden = 128;
constexpr int64_t kSteps = 100;
constexpr int64_t kBatch = 16;
constexpr int kTrainingBatches = 1000;
constexpr int kBatchesPerReport = 100;
constexpr int kTimedBatches = 31;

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

class Trainer {
 public:
  Trainer(CharModel model, const Text& text)
      : model_(std::move(model)),
        text_(torch::tensor(text.characters)),
        steps_(std::min(kSteps, text_.size(0) - 1)),
        optimizer_(model_->parameters(), /*lr=*/0.005) {}

  // Returns the loss.
  double train_batch() {
    const Tensor starts = torch::randint(text_.size(0) - steps_, {kBatch});
    const Tensor windows = text_.take(torch::arange(steps_ + 1).unsqueeze(1) + starts);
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

  void report_time(const char* label) {
    std::vector<double> times;
    for (int i = 0; i < kTimedBatches; ++i) {
      const auto start = std::chrono::steady_clock::now();
      train_batch();
      times.push_back(
          std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
              .count());
    }
    std::ranges::sort(times);
    std::printf("  %-14s %6.1f ms   ", label, times[times.size() / 2]);
    std::cout << model_->rnn->explain(torch::zeros({steps_, kBatch, kEmbedding})) << '\n';
  }

 private:
  CharModel model_;
  Tensor text_;
  int64_t steps_;
  torch::optim::Adam optimizer_;
};

void train(Trainer& trainer) {
  double total = 0;
  for (int batch = 1; batch <= kTrainingBatches; ++batch) {
    const double loss = trainer.train_batch();
    total += loss;
    if (batch != 1 && batch % kBatchesPerReport != 0) continue;
    std::printf("  batch %4d   loss %.3f\n", batch,
                batch == 1 ? loss : std::exchange(total, 0) / kBatchesPerReport);
    std::cout.flush();
  }
}

void compare_with_a_hook(CharModel& model, Trainer& trainer) {
  std::cout << "\nMedian time per training batch:\n";
  trainer.report_time("no hook");

  int64_t calls = 0;
  double openness = 0;
  const tenter::HookHandle handle =
      tenter::find(*model, "rnn.cell.gate").register_forward_hook([&](tenter::Call& call) {
        ++calls;
        openness += call.outputs[0].detach().mean().item<double>();
      });
  trainer.report_time("gate hooked");
  handle.remove();
  trainer.report_time("hook removed");
  std::cout << "The hook ran " << calls / kTimedBatches << " times a batch, once per step. ";
  std::printf("The gate was %.0f%% open on average.\n",
              100 * openness / static_cast<double>(calls));
}

// A hook of a named type is saved with its model.
struct Temperature {
  double degrees = 1;
  void operator()(tenter::Call& call) const { call.outputs[0] = call.outputs[0] / degrees; }
  void save(tenter::HookState& state) const { state.set("degrees", degrees); }
  void load(const tenter::HookState& state) { degrees = state.get<double>("degrees"); }
};
TENTER_REGISTER_HOOK(Temperature, "char_model.Temperature");

CharModel save_and_reload(CharModel& model, const std::filesystem::path& path) {
  model->head->register_forward_hook(Temperature{0.7});
  tenter::save(*model, path);
  CharModel reloaded(model->head->options.out_features());
  for (const tenter::LoadedHook& hook : tenter::load(*reloaded, path).hooks) {
    std::cout << "\nSaved " << path << " and reloaded it, with the hook " << hook.type << " on \""
              << hook.path << "\".\n";
  }
  return reloaded;
}

std::string sample(CharModel& model, const Text& text) {
  const torch::NoGradGuard no_grad;
  tenter::State state;
  Tensor character = torch::full({1, 1}, text.characters[0]);
  std::string written;
  for (int i = 0; i < 400; ++i) {
    written += text.alphabet[character.item<int64_t>()];
    character = model(character, state)[0].softmax(1).multinomial(1);
  }
  return written;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("expected the path of a text file.");
  const Text text = read_text({argv + 1, argv + argc});
  std::cout << "Training on " << text.characters.size() << " characters of " << text.alphabet.size()
            << " kinds:\n";
  torch::manual_seed(0);
  CharModel model(std::ssize(text.alphabet));
  Trainer trainer(model, text);
  train(trainer);
  compare_with_a_hook(model, trainer);
  const auto beside_program = std::filesystem::path(argv[0]).parent_path();
  CharModel reloaded = save_and_reload(model, beside_program / "char_model.safetensors");
  std::cout << "\nA sample from that:\n" << sample(reloaded, text) << '\n';
} catch (const std::exception& error) {
  std::cerr << "char_model: " << error.what() << '\n';
  return 1;
}
