// On a GPU, the stock LSTMCell and GRUCell leave their gates to two operators that are not made of
// others. These rules spell them out. The last result of each is only for its own backward.
#include "cells/record/rules.h"

namespace tenter::record {
namespace {

using c10::IValue;
using ir::Expr;

Expr with_bias(OperatorCall& call, const char* gates, const char* bias) {
  const auto [product, offset] = call.read(call[gates], if_defined(call[bias]));
  return offset ? product + offset : product;
}

template <int kGates>
std::array<Expr, kGates> cut_apart(OperatorCall& call, Expr gates) {
  if (gates.width() % kGates != 0) call.refuse("with gates of unequal widths");
  const int width = gates.width() / kGates;
  std::array<Expr, kGates> pieces;
  for (int i = 0; i < kGates; ++i) pieces[i] = call.builder().slice(gates, i * width, width);
  return pieces;
}

Expr state_of(OperatorCall& call, const char* name, int width) {
  const Expr state = call.tracer().read(call[name].toTensor(), 2);
  if (state.width() != width) call.refuse("with a state of another width");
  return state;
}

at::Tensor result(OperatorCall& call, Expr value) {
  return call.tracer().make(value, 2, call.promoted());
}

IValue lstm_gates(OperatorCall& call) {
  const Expr x = with_bias(call, "input_gates", "input_bias");
  const auto [in, forget, fresh, out] =
      cut_apart<4>(call, x + with_bias(call, "hidden_gates", "hidden_bias"));
  const Expr c = Sigmoid(forget) * state_of(call, "cx", in.width()) + Sigmoid(in) * Tanh(fresh);
  return std::tuple(result(call, Sigmoid(out) * Tanh(c)), result(call, c), at::Tensor());
}

IValue gru_gates(OperatorCall& call) {
  const auto x = cut_apart<3>(call, with_bias(call, "input_gates", "input_bias"));
  const auto h = cut_apart<3>(call, with_bias(call, "hidden_gates", "hidden_bias"));
  const Expr fresh = Tanh(x[2] + Sigmoid(x[0] + h[0]) * h[2]);
  const Expr kept = Sigmoid(x[1] + h[1]) * (state_of(call, "hx", fresh.width()) - fresh);
  return std::tuple(result(call, fresh + kept), at::Tensor());
}

}  // namespace

void add_gate_rules(Rules& rules) {
  rules["_thnn_fused_lstm_cell"] = lstm_gates;
  rules["_thnn_fused_gru_cell"] = gru_gates;
}

}  // namespace tenter::record
