#include <tenter/parametrize.h>
#include <tenter/rnn.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "cells/layers/packed.h"
#include "cells/layers/stock_cells.h"

namespace tenter::detail {
namespace {

using Pair = std::tuple<at::Tensor, at::Tensor>;

const char* name_of(const torch::nn::LSTMOptions& /*options*/) { return "tenter::nn::LSTM"; }
const char* name_of(const torch::nn::GRUOptions& /*options*/) { return "tenter::nn::GRU"; }
const char* name_of(const torch::nn::RNNOptions& /*options*/) { return "tenter::nn::RNN"; }

int64_t output_width(const torch::nn::LSTMOptions& options) {
  return options.proj_size() > 0 ? options.proj_size() : options.hidden_size();
}
int64_t output_width(const auto& options) { return options.hidden_size(); }

auto make_cell(const torch::nn::LSTMOptions& options) {
  return std::make_shared<LstmStep>(std::vector{output_width(options), options.hidden_size()});
}
auto make_cell(const torch::nn::GRUOptions& options) {
  return std::make_shared<GruStep>(std::vector{options.hidden_size()});
}
auto make_cell(const torch::nn::RNNOptions& options) {
  return std::make_shared<ElmanStep>(
      options.hidden_size(),
      std::holds_alternative<torch::enumtype::kReLU>(options.nonlinearity()));
}

State to_state(const at::Tensor& hidden) { return hidden.defined() ? State{hidden} : State(); }
State to_state(const std::optional<Pair>& hidden) {
  return hidden ? State{std::get<0>(*hidden), std::get<1>(*hidden)} : State();
}

template <class Hidden>
Hidden from_state(const State& state) {
  if constexpr (std::is_same_v<Hidden, Pair>) {
    return {state[0], state[1]};
  } else {
    return state[0];
  }
}

State reordered(State state, const at::Tensor& rows) {
  for (size_t i = 0; i < state.size() && rows.defined(); ++i) {
    check_rows_of_state(state[i], rows.numel());
    state[i] = state[i].index_select(1, rows);
  }
  return state;
}

// Hooks and observers are promised one call on the whole batch.
bool is_watched_inside(const torch::nn::Module& layers) {
  return std::ranges::any_of(layers.modules(/*include_self=*/false), [](const auto& module) {
    const auto* hookable = module->template as<Hookable>();
    return hookable != nullptr && !hookable->call_is_plain();
  });
}

}  // namespace

// The stock layer has checked the options and drawn the weights.
template <class Stock>
DropIn<Stock>::DropIn(const Stock& stock)
    : Layers(name_of(stock.options), stock.options.bidirectional()), options(stock.options) {
  std::ostringstream description;
  stock.pretty_print(description);
  description_ = std::move(description).str();

  const auto weights = stock.named_parameters();
  for (const auto& weight : weights) register_parameter(weight.key(), weight.value());
  for (int64_t layer = 0; layer < options.num_layers(); ++layer) {
    for (const bool reverse : {false, true}) {
      if (reverse && !options.bidirectional()) continue;
      const auto cell = make_cell(options);
      for (const auto& [name, member] : {std::pair{"weight_ih", &cell->weight_ih},
                                         {"weight_hh", &cell->weight_hh},
                                         {"bias_ih", &cell->bias_ih},
                                         {"bias_hh", &cell->bias_hh},
                                         {"weight_hr", &cell->weight_hr}}) {
        const std::string key = c10::str(name, "_l", layer, reverse ? "_reverse" : "");
        if (weights.contains(key)) *members_.insert(key, member) = weights[key];
      }
      add_layer(share_cell(cell));
    }
  }
}

template <class Stock>
auto DropIn<Stock>::forward(const at::Tensor& x, const FirstHidden& hidden,
                            const SequenceOptions& extra) -> std::tuple<at::Tensor, Hidden> {
  const auto body = [this](const at::Tensor& input, const FirstHidden& first,
                           const SequenceOptions& more) {
    const auto [y, last] = run(input, to_state(first), more);
    return std::tuple(y, from_state<Hidden>(last));
  };
  return dispatch<std::tuple<at::Tensor, Hidden>>(*this, body, x, hidden, extra);
}

template <class Stock>
auto DropIn<Stock>::forward_with_packed_input(const Packed& x, const FirstHidden& hidden)
    -> std::tuple<Packed, Hidden> {
  const auto body = [this](const auto&... held) { return run_packed(held...); };
  return dispatch<std::tuple<Packed, Hidden>>(*this, body, x, hidden);
}

template <class Stock>
auto DropIn<Stock>::run_packed(const Packed& x, const FirstHidden& hidden)
    -> std::tuple<Packed, Hidden> {
  const auto arranged = [&](const at::Tensor& sequence) {
    return options.batch_first() ? sequence.transpose(0, 1) : sequence;
  };
  const auto run_padded = [&](const at::Tensor& input, const State& first,
                              const at::Tensor& lengths) {
    const auto [y, last] = run(arranged(input), first, {.lengths = lengths});
    return std::tuple(arranged(y), last);
  };
  const CachedParametrizations cached(*this);
  const auto [y, last] =
      run_packed_data(x.data(), x.batch_sizes(), reordered(to_state(hidden), x.sorted_indices()),
                      /*one_batch=*/is_watched_inside(*this), run_padded);
  return {Packed(y, x.batch_sizes(), x.sorted_indices(), x.unsorted_indices()),
          from_state<Hidden>(reordered(last, x.unsorted_indices()))};
}

template <class Stock>
Plan DropIn<Stock>::explain(const at::Tensor& x, const FirstHidden& hidden,
                            const SequenceOptions& extra) {
  return explain_layers(x, to_state(hidden), extra);
}

template <class Stock>
void DropIn<Stock>::reset_parameters() {
  const at::NoGradGuard no_grad;
  const double bound = 1 / std::sqrt(static_cast<double>(options.hidden_size()));
  for (const at::Tensor& weight : parameters()) weight.uniform_(-bound, bound);
}

template <class Stock>
Layers::Arrangement DropIn<Stock>::arrangement() const {
  return {options.input_size(), output_width(options), options.batch_first(), options.dropout()};
}

template <class Stock>
std::shared_ptr<Hookable> DropIn<Stock>::rebuild() const {
  return std::make_shared<DropIn>(options);
}

template <class Stock>
at::Tensor* DropIn<Stock>::parameter_member(const std::string& name) {
  return members_.contains(name) ? members_[name] : nullptr;
}

template class DropIn<torch::nn::LSTMImpl>;
template class DropIn<torch::nn::GRUImpl>;
template class DropIn<torch::nn::RNNImpl>;

}  // namespace tenter::detail
