// The state of one recording: which graph value each of the step's tensors stands for.
//
// A tensor that depends on the input or the state is a symbol. It is [batch, width], or [batch] for
// width 1, and has a dtype that holds() accepts. Any other tensor is real, and joins the graph as a
// captured argument where it meets a symbol.
#pragma once

#include <ATen/OpMathType.h>
#include <absl/container/flat_hash_map.h>

#include <string>
#include <utility>
#include <vector>

#include "cells/ir/builder.h"
#include "cells/record/real_tensors.h"
#include "cells/record/recording.h"

namespace tenter::record {

class Tracer {
 public:
  // Unwinds the step, and any code of LibTorch's that lies between.
  struct Stop : std::exception {};

  static constexpr const char* kRunsAutograd = "the step calls autograd::grad() or backward()";

  // More than any cell has; a step past either limit runs stepwise.
  static constexpr int kMaxNodes = 10'000;
  static constexpr int64_t kMaxWidth = 1 << 20;

  // `dtype` is that of the products.
  Tracer(int64_t batch, at::Device device, at::ScalarType dtype, OnDraw on_draw = {});

  int64_t batch() const { return batch_; }
  at::Device device() const { return device_; }
  at::ScalarType dtype() const { return dtype_; }
  // Around 16-bit products, kernels compute in float, so a cast between the two is only a label.
  bool holds_numbers(at::ScalarType dtype) const {
    return dtype == dtype_ || dtype == at::toOpMathType(dtype_);
  }
  bool holds(at::ScalarType dtype) const { return dtype == at::kBool || holds_numbers(dtype); }
  bool grad_mode() const { return grad_mode_; }
  // The backward pass that the recording began in, if any.
  int graph_task() const { return graph_task_; }
  ir::Builder& builder() { return builder_; }
  RealTensors& real_tensors() { return real_tensors_; }

  // The symbols for one step's input, and for a state of the given dtypes.
  std::pair<at::Tensor, State> begin(const detail::Sequence& sequence,
                                     std::span<const at::ScalarType> state_dtypes);
  void end(const Step& step);
  // Call after the step's result has been dropped.
  bool any_symbol_kept();
  Recording recording() &&;

  // The first obstacle stands, also if the step catches what is thrown.
  void note(Obstacle obstacle);
  [[noreturn]] void stop(Obstacle obstacle);
  [[noreturn]] void refuse(std::string reason) { stop({std::move(reason)}); }
  // For input that no way of running the step could take.
  [[noreturn]] void reject_input(std::string error);
  [[noreturn]] void reject_width(int64_t expected, int64_t width, const char* consumer);
  int64_t shortfall() const { return shortfall_; }
  const std::string& input_error() const { return input_error_; }

  bool is_symbol(const at::Tensor& tensor) const {
    return symbols_.contains(tensor.unsafeGetTensorImpl());
  }

  // A symbol's value, or a real tensor's as it broadcasts against a symbol of rank `rank`.
  ir::Expr read(const at::Tensor& tensor, int64_t rank);
  ir::Expr scalar(double value);
  ir::Expr noise(int64_t width, Noise::Fill fill, const std::optional<at::Generator>& generator);
  // For Recording::real_work.
  void note_real_work(uint64_t part);
  void note_real_tensor(const at::Tensor& tensor);
  // A matrix that the step uses again gets the same slot.
  ir::Weight weight(const at::Tensor& matrix);

  at::Tensor make(ir::Expr value, int64_t rank, at::ScalarType dtype);
  // For `sum = torch::zeros(...); sum += h`. The tensor loses its data.
  void turn_into_symbol(const at::Tensor& real);
  void write(const at::Tensor& target, ir::Expr value);

  // Views of a symbol. They see later writes to it, and it sees writes to them.
  at::Tensor narrow(const at::Tensor& symbol, int64_t first, int64_t width, int64_t rank = 2);
  at::Tensor expand(const at::Tensor& symbol, int64_t width);
  at::Tensor detach(const c10::TensorImpl* symbol);

 private:
  // What a storage is to real tensors. A write gives it a new value.
  struct Storage {
    ir::Expr value;
    bool is_argument = false;
  };

  struct Symbol {
    at::Tensor tensor;
    int storage;
    int first;
    int width;  // 1 for an expanded view, whatever its shape.
    bool detached = false;
  };

  const Symbol& symbol(const c10::TensorImpl* impl);
  int checked_width(int64_t width);
  int capture(const at::Tensor& real, bool is_weight = false);
  at::Tensor add_symbol(Symbol symbol, int64_t rank, int64_t width, at::ScalarType dtype);
  at::Tensor argument(ir::Expr value, at::ScalarType dtype);
  void set_requires_grad(const Symbol& symbol) const;

  int64_t batch_;
  at::Device device_;
  at::ScalarType dtype_;
  bool grad_mode_ = at::GradMode::is_enabled();
  int graph_task_;
  OnDraw on_draw_;
  ir::Builder builder_;
  Recording recording_;
  std::string input_error_;
  int64_t shortfall_ = 0;
  std::vector<ir::Expr> states_;
  std::vector<Storage> storages_;
  absl::flat_hash_map<const c10::TensorImpl*, Symbol> symbols_;
  RealTensors real_tensors_;
  absl::flat_hash_map<RealTensors::Identity, int> weight_slots_;
};

}  // namespace tenter::record
