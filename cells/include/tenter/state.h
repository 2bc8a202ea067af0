// What a cell carries from one step to the next, and what a step returns.
#pragma once

#include <tenter/export.h>
#include <tenter/flatten.h>

#include <initializer_list>
#include <utility>
#include <vector>

namespace tenter {

// One [batch, ...] tensor for each width or shape that the cell declares.
class TENTER_API State {
 public:
  State() = default;
  State(std::initializer_list<at::Tensor> tensors) : tensors_(tensors) {}
  explicit State(std::vector<at::Tensor> tensors) : tensors_(std::move(tensors)) {}

  const at::Tensor& operator[](size_t index) const { return tensors_[checked(index)]; }
  at::Tensor& operator[](size_t index) { return tensors_[checked(index)]; }

  size_t size() const { return tensors_.size(); }
  bool empty() const { return tensors_.empty(); }
  auto begin() const { return tensors_.begin(); }
  auto end() const { return tensors_.end(); }

  // Inside step(): tensor number `index` of the call's constants.
  const at::Tensor& constant(size_t index) const {
    TORCH_CHECK_INDEX(index < constants_.size(), "tenter: asked for state.constant(", index,
                      "), but the call has ", constants_.size(),
                      " constant(s). Pass them as rnn(x, state, {.constants = {...}}).");
    return constants_[index];
  }
  const std::vector<at::Tensor>& constants() const { return constants_; }
  // For calling a cell yourself. Recurrent does this at each step.
  State with_constants(std::vector<at::Tensor> constants) const {
    State state(tensors_);
    state.constants_ = std::move(constants);
    return state;
  }

  // The same values without their history, to carry into the next batch.
  State detach() const {
    State detached = *this;
    for (at::Tensor& tensor : detached.tensors_) tensor = tensor.detach();
    return detached;
  }

 private:
  friend struct Flatten<State>;

  size_t checked(size_t index) const {
    TORCH_CHECK_INDEX(index < size(), "tenter: asked for state[", index, "], but the state has ",
                      size(), " tensor(s). Give the Cell constructor one width for each.");
    return index;
  }

  std::vector<at::Tensor> tensors_;
  std::vector<at::Tensor> constants_;
};

struct TENTER_API Step {
  at::Tensor output;
  State state;
};

template <>
struct Flatten<State> {
  static void visit(State& state, auto&& on_tensor) {
    for_each_tensor(state.tensors_, on_tensor);
    for_each_tensor(state.constants_, on_tensor);
  }
};

template <>
struct Flatten<Step> {
  static void visit(Step& step, auto&& on_tensor) {
    on_tensor(step.output);
    for_each_tensor(step.state, on_tensor);
  }
};

}  // namespace tenter
