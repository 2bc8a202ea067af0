// Trains STAR to classify images that it sees one pixel at a time: 784 steps for MNIST's 28 x 28.
#include <tenter/cells/star.h>
#include <tenter/recurrent.h>
#include <torch/nn/functional/loss.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>

#include <charconv>
#include <chrono>
#include <cstdio>
#include <iostream>

#include "examples/pixels/idx.h"

namespace {

using torch::Tensor;

constexpr int64_t kHidden = 128;
constexpr int64_t kBatch = 100;

struct Images {
  Images(const std::filesystem::path& folder, const std::string& part)
      : pixels(read(folder / (part + "-images-idx3-ubyte"), 3).flatten(1)),
        labels(read(folder / (part + "-labels-idx1-ubyte"), 1).to(torch::kLong)) {
    TORCH_CHECK(pixels.size(0) == labels.size(0), "expected a label for each of the ",
                pixels.size(0), " images, but got ", labels.size(0), ".");
  }

  static Tensor read(const std::filesystem::path& path, int rank) {
    ByteArray array = read_idx(path, rank);
    return torch::from_blob(array.bytes.data(), array.sizes, torch::kByte).clone();
  }

  Tensor pixels, labels;
};

struct Classifier : tenter::Module<Tensor(const Tensor&)> {
  Classifier(const tenter::cells::Star& cell, int64_t classes)
      : rnn(register_module("rnn", tenter::Recurrent(cell, {.batch_first = true}))),
        head(register_module("head", tenter::nn::Linear(kHidden, classes))) {}
  tenter::Recurrent rnn;
  tenter::nn::Linear head;

 protected:
  Tensor compute(const Tensor& pixels) override {
    const auto [y, last] = rnn((pixels / 64.0 - 1).unsqueeze(2));
    return head(last[0]);
  }
};

// Chrono initialisation (Tallec and Ollivier, 2018): each unit starts with a memory of its own
// length, up to that of the sequence.
tenter::cells::Star long_memory_cell(int64_t steps) {
  tenter::cells::Star cell(1, kHidden);
  const torch::NoGradGuard no_grad;
  cell->x_k->bias.uniform_(1, static_cast<double>(steps)).log_();
  cell->h_k->bias.zero_();
  torch::nn::init::orthogonal_(cell->h_k->weight);
  return cell;
}

double accuracy(Classifier& model, const Images& images) {
  const c10::InferenceMode inference;
  std::vector<Tensor> guesses;
  for (const Tensor& pixels : images.pixels.split(kBatch)) {
    guesses.push_back(model.forward(pixels).argmax(1));
  }
  return torch::cat(guesses).eq(images.labels).to(torch::kDouble).mean().item<double>();
}

void train(const std::filesystem::path& folder, int epochs) {
  const Images training(folder, "train");
  const Images test(folder, "t10k");
  torch::manual_seed(0);
  Classifier model(long_memory_cell(training.pixels.size(1)),
                   training.labels.max().item<int64_t>() + 1);
  constexpr double kRate = 0.01;
  torch::optim::Adam optimizer(model.parameters(), kRate);

  const auto start = std::chrono::steady_clock::now();
  for (int epoch = 0; epoch < epochs; ++epoch) {
    const std::vector<Tensor> batches =
        torch::randperm(training.labels.size(0), torch::kLong).split(kBatch);
    for (double done = 0; const Tensor& rows : batches) {
      const double progress = (epoch + (done++ / static_cast<double>(batches.size()))) / epochs;
      optimizer.param_groups()[0].options().set_lr(kRate * (1 - progress));
      const Tensor loss =
          torch::nn::functional::cross_entropy(model.forward(training.pixels.index_select(0, rows)),
                                               training.labels.index_select(0, rows));
      optimizer.zero_grad();
      loss.backward();
      torch::nn::utils::clip_grad_norm_(model.parameters(), 1);
      optimizer.step();
    }
    const double share = accuracy(model, test);
    std::printf("epoch %d   test accuracy %.1f%%   %.0f s\n", epoch + 1, 100 * share,
                std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    std::cout.flush();
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view count = argc == 3 ? argv[2] : "3";
  int epochs = 0;
  const bool is_number = std::from_chars(count.begin(), count.end(), epochs).ptr == count.end();
  if (argc < 2 || argc > 3 || !is_number || epochs < 1) {
    throw std::runtime_error(
        "expected a folder with MNIST's four files, and perhaps a number of epochs.");
  }
  train(argv[1], epochs);
} catch (const std::exception& error) {
  std::cerr << "pixels: " << error.what() << '\n';
  return 1;
}
