// Trains the model of model.h, on a GPU if there is one. Then hooks one of its gates, and saves it
// with a hook.
#include <torch/cuda.h>

#include <chrono>
#include <cstdio>
#include <iostream>

#include "examples/char_model/model.h"

namespace {

using char_model::CharModel;
using char_model::Trainer;
using torch::Tensor;

constexpr int kTrainingBatches = 1000;
constexpr int kBatchesPerReport = 100;
constexpr int kTimedBatches = 31;
constexpr int kComparedBatches = 5;

void compare_with_the_cpu(const Text& text, torch::Device gpu) {
  const auto first_losses = [&](torch::Device device) {
    Trainer trainer(text, device);
    std::cout << "  " << device << " (" << trainer.explain() << "):";
    std::vector<double> losses(kComparedBatches);
    for (double& loss : losses) std::printf(" %.5f", loss = trainer.train_batch());
    std::cout << '\n';
    return torch::tensor(losses);
  };
  std::cout << "The first losses:\n";
  const Tensor expected = first_losses(torch::kCPU);
  if (!first_losses(gpu).allclose(expected, /*rtol=*/1e-3)) {
    throw std::runtime_error("the GPU's losses are not the CPU's. Please report this to tenter.");
  }
}

void report_time(Trainer& trainer, const char* label) {
  std::vector<double> times;
  for (int i = 0; i < kTimedBatches; ++i) {
    const auto start = std::chrono::steady_clock::now();
    trainer.train_batch();
    times.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
            .count());
  }
  std::ranges::sort(times);
  std::printf("  %-14s %6.1f ms   ", label, times[times.size() / 2]);
  std::cout << trainer.explain() << '\n';
}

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

void compare_with_a_hook(Trainer& trainer) {
  std::cout << "\nMedian time per training batch:\n";
  report_time(trainer, "no hook");

  int64_t calls = 0;
  double openness = 0;
  const tenter::HookHandle handle = tenter::find(*trainer.model(), "rnn.cell.gate")
                                        .register_forward_hook([&](tenter::Call& call) {
                                          ++calls;
                                          openness +=
                                              call.outputs[0].detach().mean().item<double>();
                                        });
  report_time(trainer, "gate hooked");
  handle.remove();
  report_time(trainer, "hook removed");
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
  const torch::Device device(torch::cuda::is_available() ? "cuda:0" : "cpu");
  if (device.is_cuda()) compare_with_the_cpu(text, device);
  std::cout << "Training on " << text.characters.size() << " characters of " << text.alphabet.size()
            << " kinds, on " << device << ":\n";
  Trainer trainer(text, device);
  train(trainer);
  compare_with_a_hook(trainer);
  const auto beside_program = std::filesystem::path(argv[0]).parent_path();
  CharModel reloaded = save_and_reload(trainer.model(), beside_program / "char_model.safetensors");
  std::cout << "\nA sample from that:\n" << sample(reloaded, text) << '\n';
} catch (const std::exception& error) {
  std::cerr << "char_model: " << error.what() << '\n';
  return 1;
}
