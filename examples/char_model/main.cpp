// Trains the model of model.h, on a GPU if there is one. Then watches one of its gates, draws it,
// and saves the model with a hook.
#include <torch/cuda.h>

#include <chrono>
#include <cstdio>
#include <fstream>
#include <iostream>

#include "examples/char_model/model.h"
#include "examples/char_model/picture.h"

namespace {

using char_model::CharModel;
using char_model::Trainer;
using torch::Tensor;

constexpr int kTrainingBatches = 1000;
constexpr int kBatchesPerReport = 100;
constexpr int kTimedBatches = 31;
constexpr int kComparedBatches = 5;
constexpr const char* kGate = "rnn.cell.gate";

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

void report_time(
    Trainer& trainer, const char* label, const std::function<void()>& after_batch = [] {}) {
  std::vector<double> times;
  for (int i = 0; i < kTimedBatches; ++i) {
    const auto start = std::chrono::steady_clock::now();
    trainer.train_batch();
    after_batch();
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

// An ordinary hook sees each step as it happens, so the cell runs stepwise.
double openness_by_hook(Trainer& trainer) {
  int64_t calls = 0;
  double sum = 0;
  const tenter::ScopedHook hook =
      tenter::find(*trainer.model(), kGate).register_forward_hook([&](tenter::Call& call) {
        ++calls;
        sum += call.outputs[0].detach().mean().item<double>();
      });
  report_time(trainer, "gate hooked");
  return sum / static_cast<double>(calls);
}

// A capture makes the gate one more output of the fused kernel.
double openness_by_capture(Trainer& trainer) {
  double sum = 0;
  tenter::Capture capture(*trainer.model(), {kGate});
  report_time(trainer, "gate captured", [&] {
    sum += capture.steps(kGate).mean().item<double>();
    capture.clear();
  });
  return sum / kTimedBatches;
}

void watch_the_gate(Trainer& trainer) {
  std::cout << "\nMedian time per training batch:\n";
  report_time(trainer, "no hook");
  const double hooked = openness_by_hook(trainer);
  const double captured = openness_by_capture(trainer);
  std::printf("The gate was %.0f%% open for the hook, and %.0f%% for the capture.\n", 100 * hooked,
              100 * captured);
}

// The first line that fills the picture, or else the longest.
std::span<const int64_t> choose_line(const Text& text) {
  constexpr size_t kWidth = 72;
  const auto is_newline = [&](int64_t character) { return text.alphabet[character] == "\n"; };
  std::span<const int64_t> longest = std::span(text.characters).first(1);
  for (std::span<const int64_t> rest = text.characters; !rest.empty() && longest.size() < kWidth;) {
    const size_t length = std::ranges::find_if(rest, is_newline) - rest.begin();
    if (length > longest.size()) longest = rest.first(std::min(length, kWidth));
    rest = rest.subspan(std::min(length + 1, rest.size()));
  }
  return longest;
}

void draw_the_gate(CharModel& model, const Text& text, const std::filesystem::path& path) {
  const std::span<const int64_t> line = choose_line(text);
  const torch::NoGradGuard no_grad;
  const tenter::Capture capture(*model, {kGate});
  tenter::State state;
  const Tensor numbers = torch::tensor(at::IntArrayRef(line.data(), line.size()));
  model(numbers.unsqueeze(1).to(model->head->weight.device()), state);
  const Tensor by_unit = capture.steps(kGate).squeeze(1).cpu();
  // The units that forget soonest are on top.
  const Tensor sorted = by_unit.index_select(1, by_unit.mean(0).argsort(0, /*descending=*/true));

  std::vector<std::string> characters;
  for (const int64_t character : line) characters.push_back(text.alphabet[character]);
  std::ofstream file(path);
  file << draw_gate(characters, {sorted.data_ptr<float>(), static_cast<size_t>(sorted.numel())});
  if (!file.flush()) throw std::runtime_error("cannot write " + path.string() + ".");
  std::cout << "Drew the gate over a line of the text in " << path << ".\n";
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
  watch_the_gate(trainer);
  const auto beside_program = std::filesystem::path(argv[0]).parent_path();
  draw_the_gate(trainer.model(), text, beside_program / "gate.svg");
  CharModel reloaded = save_and_reload(trainer.model(), beside_program / "char_model.safetensors");
  std::cout << "\nA sample from that:\n" << sample(reloaded, text) << '\n';
} catch (const std::exception& error) {
  std::cerr << "char_model: " << error.what() << '\n';
  return 1;
}
