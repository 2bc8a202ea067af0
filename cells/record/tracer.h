// The state of one recording: the graph so far, and which of its values each tensor stands for.
//
// A tensor that depends on the input, the state or a random draw is a symbol. Any other is real,
// and joins the graph as a captured argument where it meets a symbol.
#pragma once

#include <ATen/core/grad_mode.h>
#include <absl/container/flat_hash_map.h>

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "cells/ir/builder.h"
#include "cells/record/custom_functions.h"
#include "cells/record/real_tensors.h"
#include "cells/record/recording.h"
#include "cells/record/symbols.h"

namespace tenter::record {

std::string first_line_of(const std::exception& error);

class Tracer {
 public:
  // Unwinds the step, and any code of LibTorch's that lies between.
  struct Stop : std::exception {
    static constexpr const char* kText = "tenter: the recording of this step stops here";
    const char* what() const noexcept override { return kText; }
  };

  static constexpr const char* kRunsAutograd = "the step calls autograd::grad() or backward()";
  static constexpr const char* kGradientHook = "the step registers a gradient hook on a tensor";

  // More than any cell has; a step past a limit runs stepwise.
  static constexpr int kMaxNodes = 10'000;
  static constexpr int64_t kMaxWidth = 1 << 24;
  static constexpr int64_t kMaxTable = 1 << 28;

  Tracer(int64_t batch, at::Device device, RecordOptions options);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  int64_t batch() const { return batch_; }
  at::Device device() const { return device_; }
  bool surveys() const { return options_.survey; }
  // As the recording began.
  bool grad_mode() const { return grad_mode_; }
  int graph_task() const { return graph_task_; }
  // Whether the step has switched it off, as a custom autograd::Function does.
  bool grad_is_paused() const { return grad_mode_ && !at::GradMode::is_enabled(); }

  ir::Builder& builder() { return builder_; }
  Symbols& symbols() { return symbols_; }
  RealTensors& real_tensors() { return real_tensors_; }
  CustomFunctions& functions() { return functions_; }
  Taps& taps() { return taps_; }
  const Recording& so_far() const { return recording_; }

  // The symbols for a state of the given dtypes, and for one step's inputs.
  std::pair<Tensors, Tensors> begin(const Sequence& sequence,
                                    std::span<const at::ScalarType> state_dtypes);
  void end(const Scanned& step);
  // Call after the step's result has been dropped.
  bool any_symbol_kept();
  Recording recording() &&;

  // Whose step this is. It is asked where each obstacle lies.
  void set_owner(Recurrence& owner) { owner_ = &owner; }
  void notice(std::exception& error) const {
    if (owner_ != nullptr) owner_->notice(error);
  }

  // The first obstacle stands, also if the step catches what is thrown. A survey adds the others.
  void note(Obstacle obstacle);
  [[noreturn]] void stop(Obstacle obstacle);
  [[noreturn]] void refuse(std::string reason) { stop({std::move(reason)}); }
  // Puts these words before the reason.
  void blame(const char* context) { recording_.obstacle->reason.insert(0, context); }
  // For one that has ended the step.
  void note_exception(const std::exception& error);
  // For one that has left a hook and been caught.
  void forget_exception() { thrown_in_.clear(); }
  // As record::trace_hook().
  void trace_hook(size_t author, absl::FunctionRef<std::string()> where,
                  absl::FunctionRef<void()> hook);
  // For input that no way of running the step could take.
  [[noreturn]] void reject_input(std::string error);
  [[noreturn]] void reject_width(int64_t expected, int64_t width, const char* consumer);
  int64_t shortfall() const { return shortfall_; }
  const std::string& input_error() const { return input_error_; }
  int checked_width(int64_t width, int64_t limit = kMaxWidth);

  // Whether a symbol can have this dtype. Asking for float64 makes the whole step compute in it.
  bool holds(at::ScalarType dtype);
  // Whether that has happened after it began in float32.
  bool has_widened() const { return has_widened_; }
  // Whether a product can take it.
  bool multiplies(at::ScalarType dtype);
  // Whether the step has a 16-bit dtype, and even its products will be in float32, as on the CPU.
  bool widens_products() const;

  bool is_symbol(const at::Tensor& tensor) const { return symbols_.contains(tensor); }
  const Shape& shape_of(const at::Tensor& symbol) { return symbols_.shape_of(symbol); }
  // Of a [batch, ...] tensor.
  Shape shape_of_rows(at::IntArrayRef sizes) const;

  // A symbol's value.
  ir::Expr read(const at::Tensor& symbol) { return symbols_.read(symbol, shape_of(symbol)); }
  // Any tensor's, as it broadcasts to `shape`. One number for all of it may come with width 1.
  ir::Expr read(const at::Tensor& tensor, const Shape& shape);
  // A real tensor, whole, that all rows share.
  ir::Expr table(const at::Tensor& real);
  ir::Expr scalar(double value);
  ir::Expr noise(int64_t width, Noise::Fill fill, const std::optional<at::Generator>& generator);
  // Returns its slot.
  int add_unread_input(int width) { return recording_.signature.add({ir::Role::kInput, width}); }
  // The slot of a real matrix. One that the step uses again gets the same.
  int weight(const at::Tensor& matrix, bool transposed = false);

  // `value` has the shape's width, or width 1.
  at::Tensor make(ir::Expr value, const Shape& shape, at::ScalarType dtype,
                  ir::Expr imaginary = {});

  // The call has this fault if `holds` is 0 anywhere.
  void expect(ir::Expr holds, Fault fault);
  // Integers are computed as floating-point numbers, which is exact as long as they stay in range.
  void expect_in_range(ir::Expr integers, at::ScalarType dtype);
  size_t expectation_count() const;

  // For Recording::real_work.
  void note_real_work(uint64_t part);
  void note_real_tensor(const at::Tensor& tensor);
  // For Recording::has_worked_on_weights.
  void note_work_on(const at::Tensor& real);

 private:
  int capture(const at::Tensor& real, ir::Role role, bool transposed = false);
  ir::Expr read_real(const at::Tensor& real, const Shape& shape);
  at::Tensor argument(ir::Expr row, const RowType& type);
  ir::Expr row_of(const at::Tensor& tensor, const RowType& type);
  RowType type_of_result(const at::Tensor& tensor);
  void count_faults();

  int64_t batch_;
  at::Device device_;
  RecordOptions options_;
  Recurrence* owner_ = nullptr;
  bool grad_mode_ = at::GradMode::is_enabled();
  int graph_task_;
  ir::Builder builder_;
  Recording recording_;
  std::string input_error_;
  int64_t shortfall_ = 0;
  bool has_widened_ = false;
  bool arguments_lie_in_order_ = true;
  std::vector<std::pair<ir::Expr, RowType>> states_;
  std::array<std::vector<ir::Expr>, kFaults> expectations_;
  std::vector<std::pair<ir::Expr, at::ScalarType>> integers_;
  std::vector<int> untrained_slots_;  // Of the tensors that required no gradient when captured.
  RealTensors real_tensors_;
  Symbols symbols_{*this};
  CustomFunctions functions_{*this};
  Taps taps_{*this};
  const absl::FunctionRef<std::string()>* innermost_hook_ = nullptr;
  std::string thrown_in_;  // The hook that an exception has come from, if any.
  absl::flat_hash_map<std::pair<RealTensors::Identity, bool>, int> weight_slots_;
};

}  // namespace tenter::record
