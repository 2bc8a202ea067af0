// One step of a recurrence, in ordinary LibTorch. Recurrent runs it over a sequence.
//
//   struct ElmanImpl : tenter::Cell {
//     ElmanImpl(int64_t in, int64_t hidden)
//         : Cell({hidden}), fc(register_module("fc", tenter::nn::Linear(in + hidden, hidden))) {}
//     tenter::nn::Linear fc;
//
//    protected:
//     tenter::Step step(const torch::Tensor& x, const tenter::State& state) override {
//       auto h = torch::tanh(fc(torch::cat({x, state[0]}, 1)));
//       return {h, {h}};
//     }
//   };
//
// A fused sequence calls step() only to record it, on tensors that hold no data. So a step must not
// change its cell or keep those tensors; Recurrent checks this. A cell's hooks run once per step,
// with inputs {x, state..., constants...} and outputs {output, next state...}.
#pragma once

#include <tenter/export.h>
#include <tenter/module.h>
#include <tenter/state.h>

#include <concepts>
#include <cstdint>
#include <vector>

namespace tenter {

// The shape of each state tensor, without the batch.
using StateShapes = std::vector<std::vector<int64_t>>;

class TENTER_API Cell : public Module<Step(const at::Tensor&, const State&)> {
 public:
  explicit Cell(const std::vector<int64_t>& state_widths);
  // Without this, Cell({8}) could also mean eight widths.
  explicit Cell(std::initializer_list<int64_t> state_widths) : Cell(std::vector(state_widths)) {}
  // Cell(StateShapes{{heads, keys, values}, {heads, keys}}). A template, so that no braces mean it.
  template <std::same_as<StateShapes> Shapes>
  explicit Cell(Shapes state_shapes) : Cell(std::move(state_shapes), Shaped()) {}

  const StateShapes& state_shapes() const { return state_shapes_; }
  // How many numbers each state tensor has for one row of the batch.
  const std::vector<int64_t>& state_widths() const { return state_widths_; }

  State zero_state(int64_t batch, const at::TensorOptions& options) const;

 protected:
  // x is [batch, features], or has more axes. The next state has the shapes of `state`.
  virtual Step step(const at::Tensor& x, const State& state) = 0;

 private:
  struct Shaped {};
  Cell(StateShapes state_shapes, Shaped /*tag*/);

  Step compute(const at::Tensor& x, const State& state) final;

  StateShapes state_shapes_;
  std::vector<int64_t> state_widths_;
};

}  // namespace tenter
