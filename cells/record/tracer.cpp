#include "cells/record/tracer.h"

#include <ATen/Dispatch.h>
#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>
#include <ATen/ops/imag.h>
#include <ATen/ops/real.h>
#include <absl/hash/hash.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>

#include "cells/cuda/target.h"

namespace tenter::record {
namespace {

using ir::Expr;
using ir::Op;
using ir::Role;

// Every call records, so its containers had better not grow step by step.
constexpr int kUsualNodes = 48;

std::pair<double, double> range_of(at::ScalarType integer) {
  return AT_DISPATCH_INTEGRAL_TYPES(integer, "range_of", [] {
    using Limits = std::numeric_limits<scalar_t>;
    return std::pair(static_cast<double>(Limits::min()), static_cast<double>(Limits::max()));
  });
}

}  // namespace

std::string first_line_of(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  const std::string text = torch_error != nullptr ? torch_error->msg() : error.what();
  return text.substr(0, text.find('\n'));
}

Tracer::Tracer(int64_t batch, at::Device device, RecordOptions options)
    : batch_(batch),
      device_(device),
      options_(std::move(options)),
      graph_task_(torch::autograd::get_current_graph_task_id()),
      recording_{.dtype = options_.dtype} {
  builder_.reserve(kUsualNodes);
  recording_.captured.reserve(kUsualNodes);
}

void Tracer::note(Obstacle obstacle) {
  if (innermost_hook_ != nullptr && !obstacle.expected)
    obstacle.reason.insert(0, (*innermost_hook_)() + ", ");
  std::optional<Obstacle>& first = recording_.obstacle;
  if (owner_ != nullptr && (!first || surveys())) obstacle.reason += owner_->location();
  if (!first) {
    first = std::move(obstacle);
  } else if (surveys() && !first->expected &&
             (first->reason + ";").find(obstacle.reason + ";") == std::string::npos) {
    first->reason += "; " + obstacle.reason;
  }
}

void Tracer::stop(Obstacle obstacle) {
  note(std::move(obstacle));
  throw Stop();
}

void Tracer::note_exception(const std::exception& error) {
  note({(thrown_in_.empty() ? "" : thrown_in_ + ", ") +
        "the step threw on tensors without data: " + first_line_of(error)});
}

void Tracer::trace_hook(size_t author, absl::FunctionRef<std::string()> where,
                        absl::FunctionRef<void()> hook) {
  if (author != 0) recording_.hook_authors = absl::HashOf(recording_.hook_authors, author) | 1U;
  const auto* const outer = std::exchange(innermost_hook_, &where);
  const auto leave = c10::make_scope_exit([&] { innermost_hook_ = outer; });
  try {
    hook();
    if (functions_.may_be_new() && !grad_is_paused()) functions_.join_graph();
  } catch (const std::exception&) {
    if (thrown_in_.empty()) thrown_in_ = where();
    throw;
  }
}

void Tracer::reject_input(std::string error) {
  if (!recording_.obstacle) input_error_ = error;
  refuse(std::move(error));
}

void Tracer::reject_width(int64_t expected, int64_t width, const char* consumer) {
  shortfall_ = expected - width;
  reject_input(c10::str("expected ", expected, " features for ", consumer, ", but got ", width));
}

int Tracer::checked_width(int64_t width, int64_t limit) {
  if (width < 1 || width > limit) {
    refuse(c10::str("a tensor has ", width, " numbers for each row, and only 1 to ", limit,
                    " are fused"));
  }
  if (builder_.graph().size() > kMaxNodes) {
    refuse(c10::str("the step has more than ", kMaxNodes, " operations"));
  }
  return static_cast<int>(width);
}

// Kernels compute in float or double, so a narrower dtype is only a label.
bool Tracer::holds(at::ScalarType dtype) {
  at::ScalarType& products = recording_.dtype;
  if (dtype == products) return true;
  switch (dtype) {
    case at::kBool:
    case at::kByte:
    case at::kChar:
    case at::kShort:
    case at::kInt:
    case at::kLong:
      return true;
    case at::kFloat:
    case at::kComplexFloat:
      if (products == at::ScalarType::Undefined) products = at::kFloat;
      return true;
    case at::kDouble:
    case at::kComplexDouble:
      has_widened_ |= products == at::kFloat;
      if (!c10::isReducedFloatingType(products)) products = at::kDouble;
      return products == at::kDouble;
    default:
      return false;
  }
}

bool Tracer::multiplies(at::ScalarType dtype) {
  return holds(dtype) && (dtype == recording_.dtype || recording_.dtype == at::kDouble ||
                          (dtype == at::kFloat && widens_products()));
}

bool Tracer::widens_products() const {
  return c10::isReducedFloatingType(recording_.dtype) && !cuda::serves(device_);
}

Shape Tracer::shape_of_rows(at::IntArrayRef sizes) const {
  at::DimVector whole{batch_};
  whole.append(sizes.begin(), sizes.end());
  return with_batch_in(whole, 0, batch_);
}

at::Tensor Tracer::make(Expr value, const Shape& shape, at::ScalarType dtype, Expr imaginary) {
  if (!holds(dtype)) refuse(c10::str("the step uses dtype ", dtype));
  const int width = checked_width(shape.width());
  const bool has_history = !grad_is_paused();
  const auto stored = [&](Expr part) {
    if (!part) return part;
    // Else a float64 tensor elsewhere in the step could change what this one rounds or compares to.
    const bool is_narrower =
        recording_.dtype == at::kDouble && c10::toRealValueType(dtype) == at::kFloat;
    if (is_narrower && part.node().op != Op::kToFloat) part = ToFloat(part);
    const bool is_constant = !has_history || c10::isIntegralType(dtype, /*includeBool=*/false);
    return builder_.broadcast(is_constant ? builder_.detach(part) : part, width);
  };
  if (c10::isComplexType(dtype) && !imaginary) imaginary = builder_.literal(0);
  return symbols_.make(stored(value), stored(imaginary), shape, dtype);
}

Expr Tracer::read(const at::Tensor& tensor, const Shape& shape) {
  checked_width(shape.width());
  if (tensor.is_complex()) refuse("the step uses a complex tensor where that has no fused form");
  return is_symbol(tensor) ? symbols_.read(tensor, shape) : read_real(tensor, shape);
}

void Tracer::expect(Expr holds, Fault fault) {
  expectations_[static_cast<size_t>(fault)].push_back(holds);
}

void Tracer::expect_in_range(Expr integers, at::ScalarType dtype) {
  if (c10::isIntegralType(dtype, /*includeBool=*/false)) integers_.emplace_back(integers, dtype);
}

size_t Tracer::expectation_count() const {
  size_t count = integers_.size();
  for (const std::vector<Expr>& expected : expectations_) count += expected.size();
  return count;
}

at::Tensor Tracer::argument(Expr row, const RowType& type) {
  if (!holds(type.dtype)) refuse(c10::str("the input or state has dtype ", type.dtype));
  expect_in_range(row, type.dtype);
  const Shape shape = shape_of_rows(type.sizes);
  const int half = row.width() / 2;
  at::Tensor symbol =
      c10::isComplexType(type.dtype)
          ? make(builder_.slice(row, 0, half), shape, type.dtype, builder_.slice(row, half, half))
          : make(row, shape, type.dtype);
  symbols_.doubt_layout(symbol, Layout::kAsArguments);
  symbols_.forbid_writes(symbol, "the step writes in place to its input or state");
  return symbol;
}

Expr Tracer::row_of(const at::Tensor& tensor, const RowType& type) {
  const Shape shape = shape_of_rows(type.sizes);
  const auto part = [&](const at::Tensor& real_valued) {
    return builder_.broadcast(read(real_valued, shape), static_cast<int>(shape.width()));
  };
  if (!tensor.is_complex()) return part(tensor);
  return builder_.cat(std::array{part(at::real(tensor)), part(at::imag(tensor).resolve_neg())});
}

std::pair<Tensors, Tensors> Tracer::begin(const Sequence& sequence,
                                          std::span<const at::ScalarType> state_dtypes) {
  const auto source = [&](Op op, Role role, const RowType& type) {
    const int width = checked_width(type.width());
    return builder_.source(op, width, recording_.signature.add({role, width}));
  };
  Tensors inputs;
  for (const at::Tensor& x : sequence.inputs) {
    const RowType type = row_type(x, 2);
    arguments_lie_in_order_ &= lies_in_order_from(x, 1);
    inputs.push_back(argument(source(Op::kInput, Role::kInput, type), type));
  }
  for (const at::Tensor& first : sequence.state) {
    const RowType type = row_type(first, 1);
    arguments_lie_in_order_ &= lies_in_order_from(first, 0);
    states_.emplace_back(source(Op::kState, Role::kFirstState, type), type);
  }
  Expr reset;
  if (sequence.resets.defined()) {
    reset = builder_.source(Op::kInput, 1, capture(sequence.resets, Role::kInput));
  }
  Tensors state;
  for (auto [value, type] : states_) {
    const size_t i = state.size();
    if (reset) {
      const Expr fresh =
          sequence.reset_to.empty() ? builder_.literal(0) : row_of(sequence.reset_to[i], type);
      value = Where(reset, fresh, value);
    }
    type.dtype = state_dtypes[i];
    state.push_back(argument(value, type));
  }
  return {std::move(state), std::move(inputs)};
}

RowType Tracer::type_of_result(const at::Tensor& tensor) {
  if (tensor.dim() == 0 || tensor.size(0) != batch_ || !holds(tensor.scalar_type())) {
    refuse(c10::str("the step returns a ", tensor.scalar_type(), " tensor of shape ",
                    tensor.sizes(),
                    ", and only [batch, ...] in a dtype that the kernels have is fused"));
  }
  return row_type(tensor, 1);
}

void Tracer::end(const Scanned& step) {
  functions_.join_graph();
  const auto result = [&](const at::Tensor& tensor, const RowType& type) {
    const Expr row = row_of(tensor, type);
    if (!is_symbol(tensor)) expect_in_range(row, type.dtype);
    return row;
  };
  ir::Signature& signature = recording_.signature;
  for (const at::Tensor& output : step.outputs) {
    const Expr row = result(output, recording_.outputs.emplace_back(type_of_result(output)));
    builder_.sink(Op::kStore, {row}, signature.add({Role::kOutput, row.width()}));
  }
  for (const Expr row : taps_.rows())
    builder_.sink(Op::kStore, {row}, signature.add({Role::kOutput, row.width()}));
  for (size_t i = 0; i < states_.size(); ++i) {
    const auto& [state, first] = states_[i];
    const RowType& type = recording_.last_state.emplace_back(type_of_result(step.state[i]));
    if (type.width() != first.width())
      refuse("the step makes a real state complex, or the reverse");
    const Expr row = result(step.state[i], type);
    builder_.sink(Op::kNext, {row, state}, signature.add({Role::kLastState, row.width()}));
  }
  const auto keeps_order = [&](const at::Tensor& next) {
    return lies_in_order_from(next, 0) &&
           (!is_symbol(next) || symbols_.layout_of(next) != Layout::kUnknown);
  };
  if (symbols_.relies_on_layout_of_arguments() &&
      !(arguments_lie_in_order_ && std::ranges::all_of(step.state, keeps_order))) {
    refuse(Symbols::kUnknownLayout);
  }
  if (recording_.dtype == at::ScalarType::Undefined) recording_.dtype = at::kDouble;
  count_faults();

  functions_.check_those_on_weights();
  if (real_tensors_.any_has_gradient_hook()) refuse(kGradientHook);
  symbols_.check_autograd_was_left_alone();
}

void Tracer::count_faults() {
  const double exact = recording_.dtype == at::kDouble ? 0x1p53 - 1 : 0x1p24 - 1;
  for (const auto& [value, dtype] : integers_) {
    const auto [low, high] = range_of(dtype);
    expect(Ge(value, builder_.literal(std::max(low, -exact))) *
               Le(value, builder_.literal(std::min(high, exact))),
           Fault::kInteger);
  }
  if (std::ranges::all_of(expectations_, [](const auto& each) { return each.empty(); })) return;
  std::vector<Expr> counts;
  for (const std::vector<Expr>& expected : expectations_) {
    Expr count;
    for (const Expr holds : expected) {
      const Expr failures = builder_.sum(Eq(holds, builder_.literal(0)), {holds.width(), 1});
      count = count ? count + failures : failures;
    }
    counts.push_back(count ? count : builder_.literal(0));
  }
  builder_.sink(Op::kAddOverSteps, {builder_.cat(counts)},
                recording_.signature.add({Role::kFaults, kFaults}));
}

bool Tracer::any_symbol_kept() {
  real_tensors_ = {};
  functions_.forget();
  return symbols_.any_kept();
}

Recording Tracer::recording() && {
  if (recording_.obstacle) return {.obstacle = std::move(recording_.obstacle)};
  recording_.graph = std::move(builder_).release();
  recording_.taps = std::move(taps_).release();
  recording_.captured.resize(recording_.signature.size());
  for (const int slot : untrained_slots_) {
    at::Tensor& tensor = recording_.captured[slot];
    if (tensor.requires_grad()) tensor = tensor.detach();  // The step had frozen it for a while.
  }
  for (at::Tensor& tensor : recording_.captured) {
    if (!tensor.defined() || tensor.scalar_type() == recording_.dtype) continue;
    tensor = tensor.to(stored_dtype(tensor.scalar_type(), recording_.dtype));
  }
  return std::move(recording_);
}

}  // namespace tenter::record
