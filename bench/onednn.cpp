// oneDNN called directly, with its weights reordered once and all memory allocated beforehand.
#include <dnnl.hpp>

#include <algorithm>

#include "bench/peer.h"

namespace tenter::bench {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

memory::desc floats(const memory::dims& sizes, Tag tag) {
  return {sizes, memory::data_type::f32, tag};
}

// The sum of the two, except that a GRU's last gate keeps them apart.
std::vector<float> joined_bias(const Problem& problem, const std::vector<int>& order) {
  std::vector<float> bias = reorder_gates(problem.bias_ih, order);
  const std::vector<float> second = reorder_gates(problem.bias_hh, order);
  const auto apart = second.end() - (problem.is_lstm ? 0 : problem.shape.hidden);
  std::transform(second.begin(), apart, bias.begin(), bias.begin(), std::plus());
  bias.insert(bias.end(), apart, second.end());
  return bias;
}

std::function<void()> prepare(const Problem& problem) {
  const auto [name, steps, batch, in, hidden] = problem.shape;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const std::vector order = problem.is_lstm ? std::vector{0, 1, 2, 3} : std::vector{1, 0, 2};
  const int64_t gates = std::ssize(order);

  const auto x = floats({problem.block, batch, in}, Tag::tnc);
  const auto y = floats({problem.block, batch, hidden}, Tag::tnc);
  const auto state =
      problem.block < steps ? floats({1, 1, batch, hidden}, Tag::ldnc) : memory::desc();
  const auto any_ih = floats({1, 1, in, gates, hidden}, Tag::any);
  const auto any_hh = floats({1, 1, hidden, gates, hidden}, Tag::any);
  const auto bias = floats({1, 1, 4, hidden}, Tag::ldgo);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  constexpr auto kInference = dnnl::prop_kind::forward_inference;
  constexpr auto kForward = dnnl::rnn_direction::unidirectional_left2right;
  dnnl::rnn_primitive_desc_base description;
  if (problem.is_lstm) {
    description =
        dnnl::lstm_forward::primitive_desc(engine, kInference, kForward, x, state, state, any_ih,
                                           any_hh, bias, y, state, state, attributes);
  } else {
    description = dnnl::lbr_gru_forward::primitive_desc(engine, kInference, kForward, x, state,
                                                        any_ih, any_hh, bias, y, state, attributes);
  }

  const auto copy = [&](std::vector<float> values, const memory::desc& from,
                        const memory::desc& to) {
    memory source(from, engine, values.data());
    memory result(to, engine);
    dnnl::reorder(source, result).execute(stream, source, result);
    stream.wait();
    return result;
  };
  std::unordered_map<int, memory> arguments{
      {DNNL_ARG_SRC_LAYER, memory(x, engine, problem.x.data())},
      {DNNL_ARG_DST_LAYER, memory(y, engine, problem.y.data())},
      {DNNL_ARG_WEIGHTS_LAYER,
       copy(reorder_gates(problem.weight_ih, order), floats(any_ih.get_dims(), Tag::ldgoi),
            description.weights_layer_desc())},
      {DNNL_ARG_WEIGHTS_ITER,
       copy(reorder_gates(problem.weight_hh, order), floats(any_hh.get_dims(), Tag::ldgoi),
            description.weights_iter_desc())},
      {DNNL_ARG_BIAS, copy(joined_bias(problem, order), bias, bias)},
      {DNNL_ARG_SCRATCHPAD, memory(description.scratchpad_desc(), engine)}};
  std::vector<std::pair<int, int>> carried;
  if (problem.block < steps) carried.emplace_back(DNNL_ARG_SRC_ITER, DNNL_ARG_DST_ITER);
  if (problem.block < steps && problem.is_lstm) {
    carried.emplace_back(DNNL_ARG_SRC_ITER_C, DNNL_ARG_DST_ITER_C);
  }
  for (const auto& [before, after] : carried) {
    arguments[before] = memory(state, engine);
    arguments[after] = memory(state, engine);
  }

  return [=, primitive = dnnl::primitive(description)]() mutable {
    const Shape& shape = problem.shape;
    for (const auto& [before, after] : carried) {
      std::fill_n(static_cast<float*>(arguments[before].get_data_handle()),
                  shape.batch * shape.hidden, 0);
    }
    for (int64_t row = 0; row < shape.steps * shape.batch; row += problem.block * shape.batch) {
      arguments[DNNL_ARG_SRC_LAYER].set_data_handle(&problem.x[row * shape.in]);
      arguments[DNNL_ARG_DST_LAYER].set_data_handle(&problem.y[row * shape.hidden]);
      primitive.execute(stream, arguments);
      for (const auto& [before, after] : carried) std::swap(arguments[before], arguments[after]);
    }
    stream.wait();
  };
}

}  // namespace

const Peer tenter_peer{"oneDNN", prepare};

}  // namespace tenter::bench
