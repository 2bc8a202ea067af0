#include "cells/record/tracer.h"

#include <ATen/Context.h>
#include <absl/hash/hash.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>

#include "cells/cuda/target.h"
#include "cells/record/symbolic_tensor.h"

namespace tenter::record {
namespace {

using ir::Expr;
using ir::Op;

constexpr const char* kGradientHook = "the step registers a gradient hook on a tensor";

int64_t width_of(const c10::TensorImpl& tensor) { return tensor.dim() == 2 ? tensor.size(1) : 1; }

// Its type depends on the version of LibTorch.
bool was_ever_set(const auto& weak) {
  if constexpr (requires { weak._unsafe_get_target(); }) {
    return weak._unsafe_get_target() != nullptr;
  } else {
    return std::remove_cvref_t<decltype(weak)>().owner_before(weak);
  }
}

// Symbols have no history, so autograd would find no path between them and say nothing.
bool autograd_has_asked_for(const at::Tensor& symbol) {
  const torch::autograd::AutogradMeta* meta = torch::autograd::impl::get_autograd_meta(symbol);
  return meta != nullptr && was_ever_set(meta->grad_accumulator_);
}

}  // namespace

Tracer::Tracer(int64_t batch, at::Device device, at::ScalarType dtype, OnDraw on_draw)
    : batch_(batch),
      device_(device),
      dtype_(dtype),
      graph_task_(torch::autograd::get_current_graph_task_id()),
      on_draw_(std::move(on_draw)) {}

void Tracer::note(Obstacle obstacle) {
  if (!recording_.obstacle) recording_.obstacle = std::move(obstacle);
}

void Tracer::stop(Obstacle obstacle) {
  note(std::move(obstacle));
  throw Stop();
}

void Tracer::reject_input(std::string error) {
  input_error_ = error;
  refuse(std::move(error));
}

void Tracer::reject_width(int64_t expected, int64_t width, const char* consumer) {
  shortfall_ = expected - width;
  reject_input(c10::str("expected ", expected, " features for ", consumer, ", but got ", width));
}

int Tracer::checked_width(int64_t width) {
  if (width < 1 || width > kMaxWidth) {
    refuse(c10::str("a tensor has width ", width, ", and only 1 to ", kMaxWidth, " is fused"));
  }
  if (builder_.graph().size() > kMaxNodes) {
    refuse(c10::str("the step has more than ", kMaxNodes, " operations"));
  }
  return static_cast<int>(width);
}

// True of more tensors than in a plain loop, so that a custom autograd function or a gradient hook
// that any step would use shows up in this one.
void Tracer::set_requires_grad(const Symbol& symbol) const {
  if (grad_mode_ && !symbol.detached && symbol.tensor.is_floating_point()) {
    symbol.tensor.set_requires_grad(true);
  }
}

at::Tensor Tracer::add_symbol(Symbol symbol, int64_t rank, int64_t width, at::ScalarType dtype) {
  // True strides, because contiguous() and reshape() decide by them whether to copy.
  const std::array<int64_t, 2> sizes{batch_, checked_width(width)};
  const std::array<int64_t, 2> strides{storages_[symbol.storage].value.width(),
                                       width == symbol.width ? 1 : 0};
  const auto dims = static_cast<size_t>(rank);
  symbol.tensor =
      make_symbolic_tensor({sizes.data(), dims}, {strides.data(), dims}, dtype, device_);
  set_requires_grad(symbol);
  return symbols_.emplace(symbol.tensor.unsafeGetTensorImpl(), symbol).first->second.tensor;
}

at::Tensor Tracer::make(Expr value, int64_t rank, at::ScalarType dtype) {
  storages_.push_back({value});
  const int storage = static_cast<int>(storages_.size()) - 1;
  return add_symbol({{}, storage, 0, value.width()}, rank, value.width(), dtype);
}

at::Tensor Tracer::argument(Expr value, at::ScalarType dtype) {
  if (!holds_numbers(dtype)) refuse(c10::str("the input or state is ", dtype, ", not ", dtype_));
  at::Tensor tensor = make(value, 2, dtype);
  storages_.back().is_argument = true;
  return tensor;
}

std::pair<at::Tensor, State> Tracer::begin(const detail::Sequence& sequence,
                                           std::span<const at::ScalarType> state_dtypes) {
  ir::Slots& slots = recording_.slots;
  slots.states = static_cast<int>(sequence.state.size());
  Expr reset;
  if (sequence.resets.defined()) reset = builder_.source(Op::kInput, 1, capture(sequence.resets));
  State state = sequence.state;
  for (int i = 0; i < slots.states; ++i) {
    const Expr value =
        builder_.source(Op::kState, checked_width(state[i].size(1)), slots.first_state(i));
    states_.push_back(value);
    // NOLINTNEXTLINE(readability-suspicious-call-argument)
    state[i] = argument(reset ? Where(reset, builder_.literal(0), value) : value, state_dtypes[i]);
  }
  const Expr x = builder_.source(Op::kInput, checked_width(sequence.x.size(2)), slots.input());
  return {argument(x, sequence.x.scalar_type()), std::move(state)};
}

void Tracer::end(const Step& step) {
  const auto result = [&](const at::Tensor& tensor) {
    if (tensor.dim() != 2 || tensor.size(0) != batch_ || !holds_numbers(tensor.scalar_type())) {
      refuse(c10::str("the step returns a ", tensor.scalar_type(), " tensor of shape ",
                      tensor.sizes(), ", and only [batch, width] in the input's dtype is fused"));
    }
    recording_.result_dtypes.push_back(tensor.scalar_type());
    return read(tensor, 2);
  };
  builder_.sink(Op::kStore, {result(step.output)}, ir::Slots::output());
  for (int i = 0; i < recording_.slots.states; ++i) {
    builder_.sink(Op::kNext, {result(step.state[i]), states_[i]}, ir::Slots::last_state(i));
  }

  if (real_tensors_.any_has_gradient_hook()) refuse(kGradientHook);
  for (const auto& [impl, symbol] : symbols_) {
    if (symbol.tensor.grad_fn()) refuse("the step uses a custom autograd::Function");
    if (has_gradient_hook(symbol.tensor)) refuse(kGradientHook);
  }
  for (const auto& [impl, symbol] : symbols_) {
    if (autograd_has_asked_for(symbol.tensor)) refuse(kRunsAutograd);
  }
}

bool Tracer::any_symbol_kept() {
  real_tensors_ = {};
  // Gradient hooks and custom functions hold on to tensors too.
  for (auto& [impl, symbol] : symbols_) {
    symbol.tensor.unsafeGetTensorImpl()->set_autograd_meta(nullptr);
  }
  return std::ranges::any_of(symbols_,
                             [](const auto& item) { return item.second.tensor.use_count() > 1; });
}

Recording Tracer::recording() && {
  if (recording_.obstacle) return {.obstacle = std::move(recording_.obstacle)};
  recording_.graph = builder_.graph();
  return std::move(recording_);
}

const Tracer::Symbol& Tracer::symbol(const c10::TensorImpl* impl) {
  const auto found = symbols_.find(impl);
  if (found == symbols_.end()) refuse("the step uses a tensor that an earlier recording made");
  return found->second;
}

int Tracer::capture(const at::Tensor& real, bool is_weight) {
  if (!is_plain(real) || real.device() != device_) {
    refuse(c10::str("the step uses a tensor that is not a plain strided one on ", device_,
                    ", or has a forward gradient"));
  }
  real_tensors_.freeze(real);
  note_real_tensor(real);
  const at::ScalarType dtype =
      holds_numbers(real.scalar_type()) ? real.scalar_type() : at::toOpMathType(dtype_);
  // The step may go on to write to these through a pointer.
  const bool copy = !real.requires_grad() &&
                    (is_borrowed(real) || (!is_weight && real_tensors_.is_temporary(real)));
  recording_.captured.push_back(dtype == real.scalar_type() && !copy
                                    ? real
                                    : real.to(dtype, /*non_blocking=*/false, /*copy=*/true));
  return recording_.slots.capture(recording_.slots.captured++);
}

Expr Tracer::read(const at::Tensor& tensor, int64_t rank) {
  const auto refuse_shape = [&] {
    refuse(c10::str("a tensor of shape ", tensor.sizes(), " is broadcast across the batch's rows"));
  };
  if (is_symbol(tensor)) {
    if (tensor.dim() != rank) refuse_shape();
    const Symbol& found = symbol(tensor.unsafeGetTensorImpl());
    const Expr value = builder_.slice(storages_[found.storage].value, found.first, found.width);
    return builder_.broadcast(found.detached ? builder_.detach(value) : value,
                              static_cast<int>(width_of(*tensor.unsafeGetTensorImpl())));
  }
  // LibTorch lets such a number meet tensors on any device.
  if (tensor.dim() == 0 && tensor.is_cpu() && !tensor.requires_grad() && is_plain(tensor)) {
    return scalar(tensor.item<double>());
  }
  if (tensor.dim() < rank || tensor.size(0) == 1) {
    const int width = checked_width(tensor.numel());
    return builder_.source(Op::kVector, width,
                           capture(tensor.dim() == 1 ? tensor : tensor.reshape(-1)));
  }
  if (tensor.size(0) != batch_) refuse_shape();
  const at::Tensor rows = rank == 2 ? tensor : tensor.unsqueeze(1);
  const int width = checked_width(rows.size(1));
  return builder_.source(Op::kConstant, width, capture(rows));
}

Expr Tracer::scalar(double value) {
  recording_.scalars.push_back(value);
  return builder_.source(Op::kScalar, 1, static_cast<int>(recording_.scalars.size()) - 1);
}

void Tracer::note_real_work(uint64_t part) {
  recording_.real_work = absl::HashOf(recording_.real_work, part);
}

// Two parameters may hold equal numbers, and still each has a gradient of its own.
void Tracer::note_real_tensor(const at::Tensor& tensor) {
  const bool is_trained = tensor.requires_grad() && tensor.is_leaf() && tensor.has_storage() &&
                          !real_tensors_.is_temporary(tensor) && !is_borrowed(tensor);
  note_real_work(is_trained ? reinterpret_cast<uintptr_t>(tensor.storage().unsafeGetStorageImpl())
                            : static_cast<uint64_t>(tensor.requires_grad()));
}

Expr Tracer::noise(int64_t width, Noise::Fill fill, const std::optional<at::Generator>& generator) {
  const at::Generator source = generator && generator->defined()
                                   ? *generator
                                   : at::globalContext().defaultGenerator(device_);
  if (on_draw_) on_draw_(source);
  // A generator cannot be read during a capture.
  const uint64_t seed = cuda::is_capturing(source.device()) ? 0 : source.current_seed();
  recording_.noise.push_back(
      {recording_.slots.captured, checked_width(width), std::move(fill), source, seed});
  recording_.captured.emplace_back();
  return builder_.source(Op::kInput, checked_width(width),
                         recording_.slots.capture(recording_.slots.captured++));
}

ir::Weight Tracer::weight(const at::Tensor& matrix) {
  int slot = 0;
  if (!is_plain(matrix) || is_borrowed(matrix)) {
    slot = capture(matrix, /*is_weight=*/true);
  } else {
    const auto [known, is_new] = weight_slots_.try_emplace(real_tensors_.identity_of(matrix));
    slot = is_new ? known->second = capture(matrix, /*is_weight=*/true) : known->second;
  }
  return {.rows = checked_width(matrix.size(0)),
          .blocks = {{slot, 0, checked_width(matrix.size(1))}}};
}

void Tracer::turn_into_symbol(const at::Tensor& real) {
  if (!real_tensors_.is_writable(real) || real.storage().use_count() > 1) {
    refuse("the step writes in place to a tensor that it did not make, or that has views");
  }
  if (real.dim() < 1 || real.dim() > 2 || real.size(0) != batch_ || !holds(real.scalar_type())) {
    refuse("the step writes in place to a tensor that is not [batch, width] in the input's dtype");
  }
  if (has_gradient_hook(real)) refuse(kGradientHook);
  const Expr value = read(real.clone(), real.dim());
  c10::TensorImpl* impl = real.unsafeGetTensorImpl();
  impl->set_autograd_meta(nullptr);
  impl->release_storage_and_set_meta_custom_data_ptr_error_msg_("a recorded tensor has no data");
  storages_.push_back({value});
  symbols_.emplace(impl, Symbol{real, static_cast<int>(storages_.size()) - 1, 0, value.width()});
}

void Tracer::write(const at::Tensor& target, Expr value) {
  Symbol& written = symbols_.at(target.unsafeGetTensorImpl());
  Storage& storage = storages_[written.storage];
  if (storage.is_argument) refuse("the step writes in place to its input or state");
  if (written.width != width_of(*target.unsafeGetTensorImpl()) ||
      (value.width() != written.width && value.width() != 1)) {
    refuse("the step writes in place to a tensor that is narrower than the result");
  }
  if (written.detached) {
    // Autograd would not see the write in the other views. With none left, this is a new tensor.
    for (const auto& [impl, other] : symbols_) {
      if (&other != &written && other.storage == written.storage && other.tensor.use_count() > 1) {
        refuse("the step writes in place through data() or detach()");
      }
    }
    storage.value = builder_.detach(storage.value);
    written.detached = false;
  }

  const int end = written.first + written.width;
  const int rest = storage.value.width() - end;
  std::vector<Expr> pieces;
  if (written.first > 0) pieces.push_back(builder_.slice(storage.value, 0, written.first));
  pieces.push_back(builder_.broadcast(value, written.width));
  if (rest > 0) pieces.push_back(builder_.slice(storage.value, end, rest));
  storage.value = builder_.cat(pieces);
  checked_width(storage.value.width());
  set_requires_grad(written);
}

at::Tensor Tracer::narrow(const at::Tensor& symbol, int64_t first, int64_t width, int64_t rank) {
  Symbol view = this->symbol(symbol.unsafeGetTensorImpl());
  if (view.width > 1) {
    view.first += static_cast<int>(first);
    view.width = checked_width(width);
  }
  return add_symbol(std::move(view), rank, width, symbol.scalar_type());
}

at::Tensor Tracer::expand(const at::Tensor& symbol, int64_t width) {
  return add_symbol(this->symbol(symbol.unsafeGetTensorImpl()), 2, width, symbol.scalar_type());
}

at::Tensor Tracer::detach(const c10::TensorImpl* symbol) {
  Symbol view = this->symbol(symbol);
  view.detached = true;
  return add_symbol(std::move(view), symbol->dim(), width_of(*symbol),
                    symbol->dtype().toScalarType());
}

}  // namespace tenter::record
