// Cells as users write them, for the tests and the benchmark.
#pragma once

#include <tenter/tenter.h>

#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace tenter::testing {

using torch::Tensor;

// Linear is tenter's, or the stock one for the loop that users had before.
template <class Linear>
struct StarLayers {
  StarLayers(torch::nn::Module& owner, int64_t in, int64_t hidden)
      : x_z(owner.register_module("x_z", Linear(in, hidden))),
        x_k(owner.register_module("x_k", Linear(in, hidden))),
        h_k(owner.register_module("h_k", Linear(hidden, hidden))) {}

  Tensor next(const Tensor& x, const Tensor& h) {
    const Tensor k = torch::sigmoid(x_k(x) + h_k(h));
    return torch::tanh(k * h + (1 - k) * torch::tanh(x_z(x)));
  }

  Linear x_z, x_k, h_k;
};

struct StarCell : Cell, StarLayers<nn::Linear> {
  StarCell(int64_t in, int64_t hidden) : Cell({hidden}), StarLayers(*this, in, hidden) {}

  Step step(const Tensor& x, const State& state) override {
    const Tensor h = next(x, state[0]);
    return {h, {h}};
  }
};

struct LstmCell : Cell {
  LstmCell(int64_t in, int64_t hidden)
      : Cell({hidden, hidden}),
        gates(register_module("gates", nn::Linear(in + hidden, 4 * hidden))) {}
  nn::Linear gates;

  Step step(const Tensor& x, const State& state) override {
    const auto g = gates(torch::cat({x, state[0]}, 1)).chunk(4, 1);
    const Tensor c = g[1].sigmoid() * state[1] + g[0].sigmoid() * g[2].tanh();
    const Tensor h = g[3].sigmoid() * c.tanh();
    return {h, {h, c}};
  }
};

// Takes a constant. The logarithm makes an input of zeros as harmful as one of NaN.
struct MaskedLstmCell : LstmCell {
  using LstmCell::LstmCell;

  Step step(const Tensor& x, const State& state) override {
    return LstmCell::step(x.abs().log(), {state[0] * state.constant(0), state[1]});
  }
};

struct GruCell : Cell {
  GruCell(int64_t in, int64_t hidden)
      : Cell({hidden}),
        ih(register_module("ih", nn::Linear(in, 3 * hidden))),
        hh(register_module("hh", nn::Linear(hidden, 3 * hidden))) {}
  nn::Linear ih, hh;

  Step step(const Tensor& x, const State& state) override {
    const auto a = ih(x).chunk(3, 1);
    const auto b = hh(state[0]).chunk(3, 1);
    const Tensor reset = torch::sigmoid(a[0] + b[0]);
    const Tensor keep = torch::sigmoid(a[1] + b[1]);
    const Tensor h = (1 - keep) * torch::tanh(a[2] + reset * b[2]) + keep * state[0];
    return {h, {h}};
  }
};

struct LayerNormLstmCell : Cell {
  LayerNormLstmCell(int64_t in, int64_t hidden)
      : Cell({hidden, hidden}),
        w_x(register_parameter("w_x", torch::randn({4 * hidden, in}))),
        w_h(register_parameter("w_h", torch::randn({4 * hidden, hidden}))),
        norm_x(norm("norm_x", 4 * hidden)),
        norm_h(norm("norm_h", 4 * hidden)),
        norm_c(norm("norm_c", hidden)) {}
  Tensor w_x, w_h;
  nn::LayerNorm norm_x, norm_h, norm_c;

  nn::LayerNorm norm(const char* name, int64_t width) {
    return register_module(name, nn::LayerNorm(torch::nn::LayerNormOptions({width})));
  }

  Step step(const Tensor& x, const State& state) override {
    const auto g = (norm_x(x.mm(w_x.t())) + norm_h(state[0].mm(w_h.t()))).chunk(4, 1);
    const Tensor c = norm_c(g[1].sigmoid() * state[1] + g[0].sigmoid() * g[2].tanh());
    const Tensor h = g[3].sigmoid() * c.tanh();
    return {h, {h, c}};
  }
};

// A cell whose step is a lambda, with random parameters of the given shapes.
struct LambdaCell : Cell {
  using Parameters = std::vector<Tensor>;
  using Body = std::function<Step(const Tensor& x, const State& state, const Parameters& p)>;

  LambdaCell(const std::vector<int64_t>& widths, const std::vector<std::vector<int64_t>>& shapes,
             Body body)
      : Cell(widths), body(std::move(body)) {
    for (const auto& shape : shapes) {
      p.push_back(register_parameter("p" + std::to_string(p.size()), torch::randn(shape) * 0.4));
    }
  }
  Body body;
  Parameters p;

  Step step(const Tensor& x, const State& state) override { return body(x, state, p); }
};

// Without parameters, and with a state of one number.
inline std::shared_ptr<LambdaCell> cell_of(
    std::function<Step(const Tensor& x, const Tensor& s)> f) {
  return std::make_shared<LambdaCell>(std::vector<int64_t>{1}, std::vector<std::vector<int64_t>>{},
                                      [f = std::move(f)](const Tensor& x, const State& state,
                                                         const auto&) { return f(x, state[0]); });
}

// h = tanh(f(x * U + h * W + b)), with a square input.
inline std::shared_ptr<LambdaCell> cell_around(int64_t width, std::function<Tensor(Tensor)> f) {
  return std::make_shared<LambdaCell>(
      std::vector{width},
      std::vector<std::vector<int64_t>>{{width, width}, {width, width}, {width}},
      [f = std::move(f)](const Tensor& x, const State& state, const LambdaCell::Parameters& p) {
        const Tensor h = f(x.mm(p[0]) + state[0].mm(p[1]) + p[2]).tanh();
        return Step{h, {h}};
      });
}

}  // namespace tenter::testing
