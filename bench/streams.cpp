// On the CPU: what a sample costs in a stream of a whole model, and in one with a delay line.
#include <tenter/nn.h>
#include <tenter/recurrent.h>
#include <tenter/rnn.h>
#include <torch/utils.h>

#include "bench/comparison.h"
#include "bench/contest.h"

namespace tenter::bench {
namespace {

using torch::Tensor;

constexpr int kSamples = 8192;

// These two have one input and a dense output, as models of audio effects do.
struct LstmEffect : Cell {
  explicit LstmEffect(int64_t units)
      : Cell({units, units}),
        lstm(register_module("lstm", nn::LSTMCell(1, units))),
        dense(register_module("dense", nn::Linear(units, 1))) {}
  nn::LSTMCell lstm;
  nn::Linear dense;

 protected:
  Step step(const Tensor& x, const State& state) override {
    const auto [h, c] = lstm(x, std::tuple(state[0], state[1]));
    return {dense(h), {h, c}};
  }
};

struct GruEffect : Cell {
  explicit GruEffect(int64_t units)
      : Cell({units}),
        gru(register_module("gru", nn::GRUCell(1, units))),
        dense(register_module("dense", nn::Linear(units, 1))) {}
  nn::GRUCell gru;
  nn::Linear dense;

 protected:
  Step step(const Tensor& x, const State& state) override {
    const Tensor h = gru(x, state[0]);
    return {dense(h), {h}};
  }
};

// A causal convolution with two taps, as in WaveNet. Its state is the last `dilation` inputs.
struct DilatedLayer : Cell {
  static constexpr int64_t kChannels = 16;

  explicit DilatedLayer(int64_t dilation)
      : Cell(StateShapes{{dilation, kChannels}}),
        taps(register_module("taps", nn::Linear(2 * kChannels, kChannels))) {}
  nn::Linear taps;

 protected:
  Step step(const Tensor& x, const State& state) override {
    const Tensor& line = state[0];
    return {x + taps(torch::cat({line.select(1, 0), x}, 1)).tanh(),
            {torch::cat({line.slice(1, 1), x.unsqueeze(1)}, 1)}};
  }
};

template <class AnyCell>
std::function<Run()> samples_through(int64_t size, int64_t block) {
  return [=]() -> Run {
    torch::manual_seed(0);
    Recurrent model(std::make_shared<AnyCell>(size), {});
    const auto stream = std::make_shared<Stream>(model->stream({.max_steps = block}));
    const Tensor x = torch::randn({kSamples, stream->features()});
    const Tensor y = torch::zeros({kSamples, stream->output_features()});
    return [=, in_width = x.size(1), out_width = y.size(1)] {
      const auto* in = x.const_data_ptr<float>();
      auto* out = y.data_ptr<float>();
      for (int64_t done = 0; done < kSamples; done += block) {
        stream->process(in + (done * in_width), out + (done * out_width), block);
      }
      return Tensor(y);
    };
  };
}

template <class Effect>
void add_effects(std::vector<Comparison>& all, const char* name) {
  for (const int64_t units : {8, 16, 32, 40, 64}) {
    const Contest contest(c10::str("sample/", name, "/H", units));
    const std::string in_blocks =
        contest.time("block_256", 1, samples_through<Effect>(units, 256), kSamples);
    all.push_back({.title = contest.title() + "/block_256", .ours = in_blocks});
    all.push_back({.title = contest.title() + "/block_1",
                   .ours = contest.time("block_1", 1, samples_through<Effect>(units, 1), kSamples),
                   .peers = {in_blocks},
                   .max_extra_ns = 25});
  }
}

Comparison long_delay(int64_t block) {
  const Contest contest(c10::str("sample/delay_of_4096/block_", block), std::nullopt);
  const auto time = [&](int64_t dilation) {
    return contest.time(c10::str("delay_", dilation), 1,
                        samples_through<DilatedLayer>(dilation, block), kSamples);
  };
  return {
      .title = contest.title(), .ours = time(4096), .peers = {time(16)}, .min_speedup = 1 / 1.1};
}

}  // namespace

std::vector<Comparison> register_stream_benchmarks() {
  std::vector<Comparison> all;
  add_effects<LstmEffect>(all, "lstm");
  add_effects<GruEffect>(all, "gru");
  for (const int64_t block : {1, 64}) all.push_back(long_delay(block));
  return all;
}

}  // namespace tenter::bench
