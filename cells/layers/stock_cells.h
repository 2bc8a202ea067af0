// The equations of LibTorch's recurrent layers, as cells.
#pragma once

#include <ATen/ops/linear.h>
#include <tenter/cell.h>

#include "cells/cuda/multiply.h"

namespace tenter::detail {

// Its layer registers the weights, so that they have the stock names. Absent ones are undefined.
struct StockCell : Cell {
  using Cell::Cell;

  // With the shapes of its tensors, this says all that the step does.
  virtual std::string_view equations() const = 0;

  // Archives of stock layers have no entry for it.
  bool is_serializable() const override { return false; }

  // The stock layers follow the TF32 setting for RNNs, and not the one for matmul.
  static at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
    if (!cuda::differs_from_matmul(at::Float32Op::RNN, x)) return at::linear(x, weight, bias);
    const at::Tensor product = cuda::mm_with_setting_of(at::Float32Op::RNN, x, weight.t());
    return bias.defined() ? product + bias : product;
  }

  at::Tensor from_input(const at::Tensor& x) const { return linear(x, weight_ih, bias_ih); }
  at::Tensor from_state(const at::Tensor& h) const { return linear(h, weight_hh, bias_hh); }

  at::Tensor weight_ih, weight_hh, bias_ih, bias_hh, weight_hr;
};

struct LstmStep final : StockCell {
  using StockCell::StockCell;

  std::string_view equations() const override { return "lstm"; }
  Step step(const at::Tensor& x, const State& state) override {
    const auto gates = (from_input(x) + from_state(state[0])).chunk(4, 1);
    const auto c = gates[1].sigmoid() * state[1] + gates[0].sigmoid() * gates[2].tanh();
    auto h = gates[3].sigmoid() * c.tanh();
    if (state_widths()[0] != state_widths()[1]) h = linear(h, weight_hr, {});
    return {h, {h, c}};
  }
};

struct GruStep final : StockCell {
  using StockCell::StockCell;

  std::string_view equations() const override { return "gru"; }
  Step step(const at::Tensor& x, const State& state) override {
    const auto a = from_input(x).chunk(3, 1);
    const auto b = from_state(state[0]).chunk(3, 1);
    const auto reset = (a[0] + b[0]).sigmoid();
    const auto keep = (a[1] + b[1]).sigmoid();
    const auto candidate = (a[2] + reset * b[2]).tanh();
    const auto h = keep * (state[0] - candidate) + candidate;
    return {h, {h}};
  }
};

struct ElmanStep final : StockCell {
  ElmanStep(int64_t hidden, bool rectified) : StockCell({hidden}), rectified(rectified) {}

  std::string_view equations() const override { return rectified ? "rnn_relu" : "rnn_tanh"; }
  Step step(const at::Tensor& x, const State& state) override {
    const auto sum = from_input(x) + from_state(state[0]);
    const auto h = rectified ? sum.relu() : sum.tanh();
    return {h, {h}};
  }

  bool rectified;
};

}  // namespace tenter::detail
