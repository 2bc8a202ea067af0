// Rules for the operators behind LibTorch's recurrent layers and attention, which would else go to
// cuDNN, oneDNN or kernels of their own.
#include "cells/record/rules.h"

namespace tenter::record {
namespace {

using c10::IValue;

at::Tensor biased(OperatorCall& call, const char* gates, const char* bias) {
  return call[bias].isNone() ? call.tensor(gates) : call.tensor(gates) + call.tensor(bias);
}

// On a GPU, the stock cells leave their gates to these two. The last result of each is only for its
// own backward.
IValue lstm_gates(OperatorCall& call) {
  const Tensors gates =
      (biased(call, "input_gates", "input_bias") + biased(call, "hidden_gates", "hidden_bias"))
          .chunk(4, 1);
  const at::Tensor c =
      gates[1].sigmoid() * call.tensor("cx") + gates[0].sigmoid() * gates[2].tanh();
  return std::tuple(gates[3].sigmoid() * c.tanh(), c, at::Tensor());
}

IValue gru_gates(OperatorCall& call) {
  const Tensors x = biased(call, "input_gates", "input_bias").chunk(3, 1);
  const Tensors h = biased(call, "hidden_gates", "hidden_bias").chunk(3, 1);
  const at::Tensor fresh = (x[2] + (x[0] + h[0]).sigmoid() * h[2]).tanh();
  return std::tuple(fresh + (x[1] + h[1]).sigmoid() * (call.tensor("hx") - fresh), at::Tensor());
}

// `weights` are those of one layer and direction, in the stock order.
void advance(std::string_view kind, const at::Tensor& x, Tensors& state, at::TensorList weights,
             bool has_biases, std::optional<at::ScalarType> autocast) {
  const auto cast = [&](const at::Tensor& tensor) {
    return autocast ? tensor.to(*autocast) : tensor;
  };
  const auto linear = [&](const at::Tensor& rows, size_t i) {
    return at::linear(cast(rows), cast(weights[i]),
                      has_biases ? cast(weights[i + 2]) : at::Tensor());
  };
  const at::Tensor from_input = linear(x, 0);
  const at::Tensor from_state = linear(state[0], 1);
  if (kind == "gru") {
    state[0] = std::get<0>(at::_thnn_fused_gru_cell(from_input, from_state, state[0]));
  } else if (kind == "lstm") {
    std::tie(state[0], state[1], std::ignore) =
        at::_thnn_fused_lstm_cell(from_input, from_state, state[1]);
    if (weights.size() % 2 == 1) state[0] = at::linear(state[0], weights.back());
  } else {
    state[0] =
        kind == "rnn_tanh" ? (from_input + from_state).tanh() : (from_input + from_state).relu();
  }
}

// Unrolled, so it suits a call of one or a few steps.
IValue recurrent_layers(OperatorCall& call) {
  if (call["input"].isNone()) call.refuse("on a PackedSequence");
  if (!call.tracer().is_symbol(call.self()))
    call.refuse("on input that depends on neither input nor state");
  const Tensors first =
      call["hx"].isTensor() ? Tensors{call.tensor("hx")} : call["hx"].toTensorVector();
  const Tensors weights = call["params"].toTensorVector();
  const int64_t step_axis = call["batch_first"].toBool() ? 1 : 0;
  const size_t directions = call["bidirectional"].toBool() ? 2 : 1;
  const size_t count = call["num_layers"].toInt() * directions;
  if (count == 0 || weights.size() / count < 2) call.refuse("with these weights");
  const size_t weights_each = weights.size() / count;
  const auto autocast = call.tracer().widens_products() ? call.autocast() : std::nullopt;
  // Its dtypes depend on whether LibTorch gives it to oneDNN.
  if (autocast && call.name() == "lstm") call.refuse("under autocast on the CPU");

  at::Tensor x = call.self();
  std::vector<Tensors> last(first.size());
  for (size_t layer = 0; layer < count; layer += directions) {
    if (layer > 0) x = at::dropout(x, call["dropout"].toDouble(), call["train"].toBool());
    Tensors both_ways;
    for (size_t i = layer; i < layer + directions; ++i) {
      Tensors state;
      for (const at::Tensor& stacked : first) state.push_back(stacked[static_cast<int64_t>(i)]);
      Tensors steps = x.unbind(step_axis);
      for (size_t done = 0; done < steps.size(); ++done) {
        at::Tensor& step = steps[i == layer ? done : steps.size() - 1 - done];
        advance(call.name(), step, state,
                at::TensorList(weights).slice(i * weights_each, weights_each),
                call["has_biases"].toBool(), autocast);
        step = state[0];
      }
      both_ways.push_back(at::stack(steps, step_axis));
      for (size_t k = 0; k < state.size(); ++k) last[k].push_back(state[k]);
    }
    x = at::cat(both_ways, 2);
  }
  call.tracer().symbols().doubt_layout(x);
  if (last.size() == 1) return std::tuple(x, at::stack(last[0]));
  return std::tuple(x, at::stack(last[0]), at::stack(last[1]));
}

IValue attention(OperatorCall& call) {
  const at::Tensor& query = call.self();
  if (call["is_causal"].toBool() || call["enable_gqa"].toBool()) call.refuse("with these options");
  const double scale = call["scale"].toOptional<double>().value_or(1 / std::sqrt(query.size(-1)));
  at::Tensor scores = query.matmul(call.tensor("key").transpose(-2, -1)) * scale;
  if (const at::Tensor mask = call.tensor("attn_mask"); mask.defined()) {
    scores = mask.scalar_type() == at::kBool ? scores.masked_fill(~mask, -INFINITY) : scores + mask;
  }
  // A query that may see no key gets zeros.
  const at::Tensor is_blind = scores.isneginf().all(-1, /*keepdim=*/true);
  const at::Tensor weights = scores.masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0);
  at::Tensor result = at::dropout(weights, call["dropout_p"].toDouble(), /*train=*/true)
                          .matmul(call.tensor("value"));
  if (call.tracer().is_symbol(result)) call.tracer().symbols().doubt_layout(result);
  return result;
}

}  // namespace

void add_layer_rules(Rules& rules) {
  rules["_thnn_fused_lstm_cell"] = lstm_gates;
  rules["_thnn_fused_gru_cell"] = gru_gates;
  add_rule(rules, {"lstm", "gru", "rnn_tanh", "rnn_relu"}, recurrent_layers);
  rules["scaled_dot_product_attention"] = attention;
}

}  // namespace tenter::record
