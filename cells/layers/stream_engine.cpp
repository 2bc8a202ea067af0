#include "cells/layers/stream_engine.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/zeros.h>
#include <tenter/parametrize.h>

#include <algorithm>

#include "cells/layers/checks.h"
#include "cells/layers/recurrences.h"
#include "cells/layers/stacked_state.h"
#include "cells/layers/stream_hooks.h"
#include "cells/layers/stream_start.h"
#include "cells/loops/slot_tensors.h"
#include "cells/record/comparison.h"

namespace tenter::detail {
namespace {

std::optional<at::ScalarType> dtype_of(const Hookable& root, const StreamOptions& options) {
  std::vector<at::Tensor> tensors = root.parameters();
  for (const at::Tensor& buffer : root.buffers()) tensors.push_back(buffer);
  tensors.insert(tensors.end(), options.state.begin(), options.state.end());
  tensors.insert(tensors.end(), options.constants.begin(), options.constants.end());
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.defined() || !tensor.is_floating_point()) continue;
    const at::ScalarType dtype = tensor.scalar_type();
    TORCH_CHECK_VALUE(tensor.is_cpu() && (dtype == at::kFloat || dtype == at::kDouble),
                      "tenter: expected to stream Float or Double on the CPU, but got ", dtype,
                      " on ", tensor.device(), ". Convert the layer with to().");
    return dtype;
  }
  return std::nullopt;
}

// The bytes from the first element to the end of the last.
std::span<const std::byte> extent(const loops::Strided& view, std::array<int64_t, 3> sizes,
                                  size_t element) {
  const int64_t last =
      ((sizes[0] - 1) * view.step) + ((sizes[1] - 1) * view.row) + ((sizes[2] - 1) * view.column);
  return {static_cast<const std::byte*>(view.data), (last + 1) * element};
}

bool overlap(std::span<const std::byte> read, std::span<const std::byte> written) {
  const std::less<> before;
  return before(written.data(), read.data() + read.size()) &&
         before(read.data(), written.data() + written.size());
}

void check_apart(std::span<const std::byte> read, std::span<const std::byte> written) {
  TORCH_CHECK_VALUE(!overlap(read, written),
                    "tenter: the stream's output overlaps its input, and would overwrite steps "
                    "that are still to be read. Give it memory of its own.");
}

}  // namespace

StreamEngine::StreamEngine(const Source& source, const StreamOptions& options)
    : batch_(options.batch), batch_first_(source.batch_first) {
  TORCH_CHECK_VALUE(
      batch_ > 0 && options.max_steps > 0 && options.features >= 0,
      "tenter: expected a stream's batch, max_steps and features to be positive, but got ", batch_,
      ", ", options.max_steps, " and ", options.features, ".");
  // Each module is sealed before its hooks are recorded, so that none comes or goes in between.
  seal_ = seal(SealFor::kStream, source.root, [&] { add_pipelines(source, options); });
}

void StreamEngine::add_pipelines(const Source& source, const StreamOptions& options) {
  const at::NoGradGuard no_grad;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const CachedParametrizations cached(source.root);
  const std::optional<at::ScalarType> dtype = dtype_of(source.root, options);
  std::exception_ptr first_error;
  for (const at::ScalarType each : {at::kFloat, at::kDouble}) {
    try {
      if (dtype.value_or(each) == each) add_pipeline(source, options, each);
    } catch (const record::DiffersEachTime&) {
      throw;
    } catch (const c10::Error&) {  // A step may use tensors that its cell has not registered.
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (pipelines_.empty()) std::rethrow_exception(first_error);
  active_ = &pipelines_.front();
  check_hooks_on_layers(source);
}

void StreamEngine::check_hooks_on_layers(const Source& source) const {
  const auto check = [&](Hookable& layer, int64_t in_width, int64_t out_width,
                         const runtime::StreamedStep& last, bool batch_first) {
    if (!layer.call_is_hooked()) return;
    const auto zeros = [&](int64_t width) {
      return at::zeros({1, batch_, width}, active_->dtype());
    };
    check_hooks_leave_layer_alone(layer,
                                  {.inputs = {zeros(in_width), zeros(out_width)},
                                   .state = last.state(),
                                   .steps = 1,
                                   .batch = batch_},
                                  batch_first);
  };
  const size_t count = source.layers.size();
  check(source.root, features(), output_features(), active_->step_of(count - 1), batch_first_);
  for (size_t i = 0; source.stacked_state && i < count; ++i) {
    const runtime::StreamedStep& step = active_->step_of(i);
    check(*source.layers[i], active_->features_of(i), step.output_features(), step,
          /*batch_first=*/false);
  }
}

void StreamEngine::add_pipeline(const Source& source, const StreamOptions& options,
                                at::ScalarType dtype) {
  const std::vector<State> states = source.stacked_state
                                        ? unstack(options.state, source.layers.size())
                                        : std::vector{options.state};
  std::list<Pipeline> added;
  Pipeline& pipeline = added.emplace_back(
      Pipeline::Arrangement{batch_, options.features, dtype, options.max_steps, source.directions,
                            source.stacked_state, options.whole_sequences});
  StreamOptions own = options;
  for (size_t i = 0; RecurrentImpl* layer : source.layers) {
    own.features = pipeline.output_features();
    own.state = states[i++];
    CellSequence first = first_step(layer->cell(), own, dtype);
    first.sequence.reverse = layer->options.reverse;
    CellRecurrence recurrence(layer->cell(), first.constants, Observers::kHidden);
    pipeline.add_layer(recurrence, first.sequence);
  }
  pipelines_.splice(pipelines_.end(), added);
}

void StreamEngine::choose_dtype(at::ScalarType dtype) {
  if (dtype == active_->dtype()) return;
  const auto other = std::ranges::find(pipelines_, dtype, &Pipeline::dtype);
  TORCH_CHECK_TYPE(other != pipelines_.end() && !dtype_is_chosen_, "tenter: expected ",
                   active_->dtype(), " samples, as the stream",
                   other == pipelines_.end() ? "'s layer has" : " has had since its last reset",
                   ", but got ", dtype, ".");
  active_ = &*other;
}

template <class T>
void StreamEngine::process(const T* in, T* out, int64_t steps) {
  const auto& [shortcut, dtype, in_step, out_step] = dense_;
  if (dtype != c10::CppTypeToScalarType<T>::value || steps <= 0 || steps > shortcut.max_steps ||
      in == nullptr || out == nullptr ||
      (overlap(std::as_bytes(std::span(in, steps * in_step)),
               std::as_bytes(std::span(out, steps * out_step))) &&
       (in != out || in_step != out_step))) [[unlikely]] {
    return process_with_all_checks(in, out, steps);
  }
  const auto [max_steps, in_slot, out_slot, run] = shortcut;
  in_slot->data = const_cast<T*>(in);
  out_slot->data = out;
  run->run(steps);
}

// Out of line, so that a block of one sample does not pay for its stack frame.
template <class T>
[[gnu::noinline]] void StreamEngine::process_with_all_checks(const T* in, T* out, int64_t steps) {
  constexpr at::ScalarType kDtype = c10::CppTypeToScalarType<T>::value;
  dense_.clear();
  choose_dtype(kDtype);
  TORCH_CHECK_VALUE(steps == 0 || (steps > 0 && in != nullptr && out != nullptr),
                    "tenter: expected two buffers and a count of steps, but got ",
                    static_cast<const void*>(in), ", ", static_cast<void*>(out), " and ", steps,
                    ".");
  const int64_t in_width = features();
  const int64_t out_width = output_features();
  if (in != out || in_width != out_width) {
    check_apart(std::as_bytes(std::span(in, steps * batch_ * in_width)),
                std::as_bytes(std::span(out, steps * batch_ * out_width)));
  }
  const auto dense = [&](T* data, int64_t width) {
    return loops::Strided{data, (batch_first_ ? 1 : batch_) * width,
                          (batch_first_ ? steps : 1) * width, 1};
  };
  dtype_is_chosen_ |= steps > 0;
  active_->run(dense(const_cast<T*>(in), in_width), dense(out, out_width), steps);
  const bool strides_follow_steps = batch_first_ && batch_ > 1;
  if (steps == 0 || strides_follow_steps) return;
  if (const runtime::Shortcut shortcut = active_->shortcut(); shortcut.max_steps > 0)
    dense_ = {shortcut, kDtype, batch_ * in_width, batch_ * out_width};
}

void StreamEngine::process(const at::Tensor& in, const at::Tensor& out) {
  dense_.clear();
  const int step_axis = batch_first_ ? 1 : 0;
  const int64_t steps = in.defined() && in.dim() == 3 ? in.size(step_axis) : 0;
  const auto view = [&](const at::Tensor& tensor, int64_t width, const char* role) {
    const std::array sizes{batch_first_ ? batch_ : steps, batch_first_ ? steps : batch_, width};
    TORCH_CHECK_VALUE(tensor.defined() && tensor.sizes() == sizes, "tenter: expected the stream's ",
                      role, " to have shape [", batch_first_ ? "batch, steps" : "steps, batch",
                      ", ", width, "] with a batch of ", batch_,
                      " and one number of steps, but got ", shape_of(tensor), ".");
    TORCH_CHECK_VALUE(tensor.is_cpu() && is_strided(tensor), "tenter: expected the stream's ", role,
                      " to be a plain CPU tensor, but got ", tensor.toString(), ".");
    loops::Strided view = strided(tensor);
    if (batch_first_) std::swap(view.step, view.row);
    return view;
  };
  const loops::Strided from = view(in, features(), "input");
  loops::Strided to = view(out, output_features(), "output");
  choose_dtype(in.scalar_type());
  TORCH_CHECK_TYPE(out.dtype() == in.dtype(), "tenter: expected ", in.scalar_type(),
                   " samples in the stream's output too, but got ", out.scalar_type(), ".");
  TORCH_CHECK_VALUE(!out.requires_grad(),
                    "tenter: a stream has no gradients, but its output requires one. Detach it.");
  at::assert_no_internal_overlap(out);
  to.data = out.mutable_data_ptr();
  if (!out.is_inference()) out.unsafeGetTensorImpl()->bump_version();
  if (steps > 0 && (from != to || features() != output_features())) {
    check_apart(extent(from, {steps, batch_, features()}, in.element_size()),
                extent(to, {steps, batch_, output_features()}, in.element_size()));
  }
  dtype_is_chosen_ |= steps > 0;
  active_->run(from, to, steps);
}

void StreamEngine::reset() {
  dense_.clear();
  for (Pipeline& pipeline : pipelines_) pipeline.reset();
  dtype_is_chosen_ = false;
}

void StreamEngine::reset(const State& state) {
  dense_.clear();
  const std::span<const at::Tensor> tensors(state.begin(), state.end());
  if (state.empty()) {
    for (Pipeline& pipeline : pipelines_) pipeline.reset(tensors);
    dtype_is_chosen_ = false;
    return;
  }
  const auto same = std::ranges::find_if(pipelines_, [&](const Pipeline& pipeline) {
    return state[0].defined() && state[0].scalar_type() == pipeline.dtype();
  });
  Pipeline& chosen = same != pipelines_.end() ? *same : *active_;
  chosen.check_state(tensors);
  chosen.reset(tensors);
  active_ = &chosen;
  dtype_is_chosen_ = true;
}

}  // namespace tenter::detail

namespace tenter {

Stream::Stream(std::unique_ptr<detail::StreamEngine> engine) : engine_(std::move(engine)) {}
Stream::Stream(Stream&& other) noexcept = default;
Stream& Stream::operator=(Stream&& other) noexcept = default;
Stream::~Stream() = default;

detail::StreamEngine& Stream::engine() const {
  TORCH_CHECK(engine_, "tenter: this stream has been moved from.");
  return *engine_;
}

void Stream::process(const float* in, float* out, int64_t steps) {
  engine().process(in, out, steps);
}
void Stream::process(const double* in, double* out, int64_t steps) {
  engine().process(in, out, steps);
}
void Stream::process(const at::Tensor& in, const at::Tensor& out) { engine().process(in, out); }
void Stream::reset() { engine().reset(); }
void Stream::reset(const State& state) { engine().reset(state); }
State Stream::state() const { return engine().state(); }
int64_t Stream::features() const { return engine().features(); }
int64_t Stream::output_features() const { return engine().output_features(); }

}  // namespace tenter
