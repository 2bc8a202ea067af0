#include "bench/jobs.h"

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>
#include <tenter/cells/layer_norm_lstm.h>
#include <tenter/cells/star.h>
#include <torch/utils.h>

#include "tests/support/cells.h"

namespace tenter::bench {
namespace {

using torch::Tensor;

struct Network {
  std::shared_ptr<torch::nn::Module> module;
  std::function<Tensor(const Tensor&, const SequenceOptions&)> call;
};

template <class Holder>
Network calling(Holder rnn) {
  return {rnn.ptr(), [=](const Tensor& x, const SequenceOptions& extra) mutable {
            if constexpr (std::is_base_of_v<Hookable, typename Holder::Impl>) {
              return std::get<0>(rnn(x, {}, extra));
            } else {
              return std::get<0>(rnn(x));
            }
          }};
}

template <class Layer>
Network drop_in(const Job& job) {
  Layer rnn(job.shape.in, job.shape.hidden);
  rnn->set_fusion(Fusion::kRequired);
  return calling(rnn);
}

template <class AnyCell>
Network fused(const Job& job) {
  return calling(Recurrent(std::make_shared<AnyCell>(job.shape.in, job.shape.hidden),
                           {.fusion = Fusion::kRequired}));
}

// With the weights of the stock GRU.
Network user_gru(const Job& job) {
  const torch::nn::GRU stock(job.shape.in, job.shape.hidden);
  Network network = fused<testing::GruCell>(job);
  const torch::NoGradGuard no_grad;
  for (int i = 0; const int theirs : {0, 2, 1, 3}) {
    network.module->parameters()[i++].copy_(stock->parameters()[theirs]);
  }
  return network;
}

// `step` updates the state, whose first tensor is the output.
Network looping(std::shared_ptr<torch::nn::Module> module, int64_t hidden,
                const std::function<void(const Tensor& x, std::array<Tensor, 2>& state)>& step) {
  return {std::move(module), [=](const Tensor& x, const SequenceOptions& /*extra*/) {
            std::array<Tensor, 2> state;
            state.fill(x.new_zeros({x.size(1), hidden}));
            std::vector<Tensor> outputs;
            outputs.reserve(x.size(0));
            for (const Tensor& input : x.unbind()) {
              step(input, state);
              outputs.push_back(state[0]);
            }
            return torch::stack(outputs);
          }};
}

Network star_loop(const Shape& shape) {
  const auto module = std::make_shared<torch::nn::Module>();
  testing::StarLayers<torch::nn::Linear> layers(*module, shape.in, shape.hidden);
  return looping(module, shape.hidden, [=](const Tensor& x, auto& state) mutable {
    state[0] = layers.next(x, state[0]);
  });
}

Network layer_norm_lstm_loop(const Shape& shape) {
  const cells::LayerNormLSTM cell(shape.in, shape.hidden);
  return looping(cell.ptr(), shape.hidden, [c = cell.ptr()](const Tensor& x, auto& state) {
    const auto stock = [](auto& hooked, const Tensor& input) {
      return hooked->layer().forward(input);
    };
    const auto gates =
        (stock(c->norm_ih, stock(c->ih, x)) + stock(c->norm_hh, stock(c->hh, state[0])))
            .chunk(4, 1);
    state[1] =
        stock(c->norm_c, gates[1].sigmoid() * state[1] + gates[0].sigmoid() * gates[2].tanh());
    state[0] = gates[3].sigmoid() * state[1].tanh();
  });
}

Network build(Way way, const Job& job) {
  torch::manual_seed(0);
  const Shape& shape = job.shape;
  if (way == Way::kUserCell) return user_gru(job);
  const bool ours = way == Way::kFused;
  switch (job.kind) {
    case Kind::kLstm:
      return ours ? drop_in<nn::LSTM>(job) : calling(torch::nn::LSTM(shape.in, shape.hidden));
    case Kind::kGru:
      return ours ? drop_in<nn::GRU>(job) : calling(torch::nn::GRU(shape.in, shape.hidden));
    case Kind::kStar:
      return ours ? fused<cells::StarImpl>(job) : star_loop(shape);
    default:
      return ours ? fused<cells::LayerNormLSTMImpl>(job) : layer_norm_lstm_loop(shape);
  }
}

Network under_autocast(Network network) {
  network.call = [call = network.call](const Tensor& x, const SequenceOptions& extra) {
    at::autocast::set_autocast_enabled(at::kCPU, true);
    const auto off = c10::make_scope_exit([] {
      at::autocast::set_autocast_enabled(at::kCPU, false);
      at::autocast::clear_cache();
    });
    return call(x, extra);
  };
  return network;
}

Tensor random_sequence(const Job& job, int64_t width) {
  torch::manual_seed(width);
  return torch::randn({job.shape.steps, job.shape.batch, width}).to(job.options);
}

std::span<float> floats(const Tensor& tensor) {
  return {tensor.data_ptr<float>(), static_cast<size_t>(tensor.numel())};
}

template <class Layer>
Run decoder(const Job& job) {
  torch::manual_seed(0);
  Layer rnn(job.shape.in, job.shape.hidden);
  if constexpr (std::is_base_of_v<Hookable, typename Layer::Impl>)
    rnn->set_fusion(Fusion::kRequired);
  return [rnn, steps = random_sequence(job, job.shape.in).split(1)]() mutable {
    const c10::InferenceMode inference;
    auto result = rnn(steps[0]);
    for (const Tensor& x : std::span(steps).subspan(1)) result = rnn(x, std::get<1>(result));
    return std::get<0>(result);
  };
}

}  // namespace

const char* name_of(Kind kind) {
  return std::array{"lstm", "gru", "star", "layer_norm_lstm"}[static_cast<size_t>(kind)];
}

double flops_of(const Job& job) {
  const auto [name, steps, batch, in, hidden] = job.shape;
  const int64_t gates = job.kind == Kind::kGru ? 3 : 4;
  const int64_t from_input = (job.kind == Kind::kStar ? 2 : gates) * in * hidden;
  const int64_t from_state = (job.kind == Kind::kStar ? 1 : gates) * hidden * hidden;
  // The input needs no gradient.
  const int64_t products =
      job.train ? (2 * from_input) + (3 * from_state) : from_input + from_state;
  return static_cast<double>(2 * steps * batch * products);
}

std::function<Run()> network(Way way, const Job& job) {
  return [=]() -> Run {
    const Network net = job.autocast ? under_autocast(build(way, job)) : build(way, job);
    net.module->to(job.options.device(), job.options.dtype().toScalarType());
    const std::vector<Tensor> weights = net.module->parameters();
    const Tensor x = random_sequence(job, job.shape.in);
    SequenceOptions extra;
    if (job.ragged) {
      extra.lengths = torch::randint(job.shape.steps / 2, job.shape.steps + 1, {job.shape.batch});
    }
    if (job.fading) {
      x.slice(0, 1).zero_();
      for (const Tensor& weight : weights) {
        if (weight.dim() == 1) weight.detach().zero_();
      }
    }
    if (!job.train) {
      return [=] {
        const c10::InferenceMode inference;
        return net.call(x, extra);
      };
    }
    return [=, gradient = random_sequence(job, job.shape.hidden)]() mutable {
      net.module->zero_grad();
      const Tensor y = net.call(x, extra);
      gradient = gradient.to(y.scalar_type());  // Once: under autocast, it is the step's choice.
      y.backward(gradient);
      return weights[0].grad();
    };
  };
}

std::function<Run()> in_peer(Peer peer, const Job& job, int threads, int64_t block) {
  return [=]() -> Run {
    const std::vector<Tensor> w = build(Way::kStock, job).module->parameters();
    const Tensor x = random_sequence(job, job.shape.in);
    const Tensor y = x.new_zeros({job.shape.steps, job.shape.batch, job.shape.hidden});
    const auto run = peer.prepare({job.kind == Kind::kLstm, job.shape, block, threads, floats(w[0]),
                                   floats(w[1]), floats(w[2]), floats(w[3]), floats(x), floats(y)});
    return [run, x, y] { return run(), y; };
  };
}

std::function<Run()> streamed(const Job& job, int64_t block) {
  return [=]() -> Run {
    const Network net = build(Way::kFused, job);
    const auto stream = std::make_shared<Stream>(
        net.module->as<detail::Layers>()->stream({.batch = job.shape.batch, .max_steps = block}));
    const Tensor x = random_sequence(job, job.shape.in);
    const Tensor y = x.new_zeros({job.shape.steps, job.shape.batch, job.shape.hidden});
    return [=, in = floats(x), out = floats(y), x_step = x.stride(0), y_step = y.stride(0)] {
      (*stream).reset();
      for (int64_t step = 0; step < job.shape.steps; step += block) {
        stream->process(&in[step * x_step], &out[step * y_step], block);
      }
      return static_cast<void>(x), y;
    };
  };
}

std::function<Run()> step_by_step(Way way, const Job& job) {
  return [=] {
    const bool ours = way == Way::kFused;
    if (job.kind == Kind::kLstm)
      return ours ? decoder<nn::LSTM>(job) : decoder<torch::nn::LSTM>(job);
    return ours ? decoder<nn::GRU>(job) : decoder<torch::nn::GRU>(job);
  };
}

}  // namespace tenter::bench
