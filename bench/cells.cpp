// A user's STAR cell: fused, and as the loop over stock layers that they would otherwise write.
#include "tests/support/cells.h"

#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>
#include <torch/utils.h>

#include <set>

#include "bench/comparison.h"

namespace tenter::bench {
namespace {

using torch::Tensor;

struct Shape {
  const char* name;
  int64_t steps, batch, in, hidden;
  double inference_bar = 0;
  double train_bar = 0;
};

constexpr std::array kShapes{
    Shape{"audio", 2048, 1, 1, 32, 50, 100}, Shape{"stream", 200, 1, 128, 128},
    Shape{"pixel", 784, 100, 1, 128, 3, 3},  Shape{"mid", 100, 32, 256, 256},
    Shape{"fastrnns", 100, 64, 512, 512},    Shape{"large", 100, 64, 1024, 1024},
};

class PlainLoop : public torch::nn::Module {
 public:
  explicit PlainLoop(const Shape& shape)
      : layers_(*this, shape.in, shape.hidden), hidden_(shape.hidden) {}

  Tensor run(const Tensor& x) {
    Tensor h = torch::zeros({x.size(1), hidden_});
    std::vector<Tensor> outputs;
    outputs.reserve(x.size(0));
    for (const Tensor& input : x.unbind()) outputs.push_back(h = layers_.next(input, h));
    return torch::stack(outputs);
  }

 private:
  testing::StarLayers<torch::nn::Linear> layers_;
  int64_t hidden_;
};

class Fused : public torch::nn::Module {
 public:
  explicit Fused(const Shape& shape)
      : rnn_(register_module("rnn",
                             Recurrent(std::make_shared<testing::StarCell>(shape.in, shape.hidden),
                                       {.fusion = Fusion::kRequired}))) {}

  Tensor run(const Tensor& x) { return std::get<0>(rnn_(x)); }

 private:
  Recurrent rnn_;
};

// Every model starts from the same weights and input.
template <class Model>
struct Job {
  explicit Job(const Shape& shape)
      : model((torch::manual_seed(0), shape)),
        x(torch::randn({shape.steps, shape.batch, shape.in})),
        gradient(torch::randn({shape.steps, shape.batch, shape.hidden})) {}

  // Returns the output, or after training the recurrent weight's gradient.
  Tensor run(bool train) {
    if (!train) {
      const c10::InferenceMode inference;
      return model.run(x);
    }
    model.zero_grad();
    model.run(x).backward(gradient);
    return model.parameters().end()[-2].grad();
  }

  Model model;
  Tensor x, gradient;
};

// The jobs of one shape, built on first use and kept, so that repetitions do not build them again.
struct Jobs {
  Job<PlainLoop> plain;
  Job<Fused> fused;

  explicit Jobs(const Shape& shape) : plain(shape), fused(shape) {
    for (const bool train : {false, true}) {
      const Tensor expected = plain.run(train);
      TORCH_CHECK(
          fused.run(train).allclose(expected, 0, 1e-4 * expected.abs().max().item<double>()),
          "the fused result differs from the loop's on ", shape.name);
    }
  }
};

template <class Model>
std::string add(const std::string& name, const std::function<Jobs&()>& jobs, Job<Model> Jobs::* job,
                bool train, int threads) {
  const auto run = [=](benchmark::State& state) {
    at::set_num_threads(threads);
    Job<Model>& timed = jobs().*job;
    timed.run(train);  // Warms the caches, and the allocator, after whatever ran before.
    while (state.KeepRunning()) timed.run(train);
  };
  benchmark::RegisterBenchmark(name.c_str(), run)->UseRealTime()->Unit(benchmark::kMillisecond);
  return name;
}

}  // namespace

std::vector<Comparison> register_cell_benchmarks() {
  const int threads = at::get_num_threads();
  std::vector<Comparison> comparisons;
  for (const Shape& shape : kShapes) {
    const auto jobs = [&shape, built = std::make_shared<std::optional<Jobs>>()]() -> Jobs& {
      return built->has_value() ? **built : built->emplace(shape);
    };
    for (const bool train : {false, true}) {
      const std::string title = c10::str("star/", shape.name, train ? "/train" : "/inference");
      Comparison comparison{.title = title,
                            .ours = add(title + "/fused", jobs, &Jobs::fused, train, threads),
                            .min_speedup = train ? shape.train_bar : shape.inference_bar};
      // Small operations can be faster on one thread.
      for (const int count : std::set{1, threads}) {
        comparison.peers.push_back(
            add(c10::str(title, "/loop_threads:", count), jobs, &Jobs::plain, train, count));
      }
      comparisons.push_back(comparison);
    }
  }
  return comparisons;
}

}  // namespace tenter::bench
