#include "cells/layers/stream_engine.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/zeros.h>
#include <tenter/parametrize.h>

#include <algorithm>

#include "cells/layers/checks.h"
#include "cells/layers/stacked_state.h"
#include "cells/layers/stream_hooks.h"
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
std::span<const char> extent(const loops::Strided& view, std::array<int64_t, 3> sizes,
                             size_t element) {
  const int64_t last =
      ((sizes[0] - 1) * view.step) + ((sizes[1] - 1) * view.row) + ((sizes[2] - 1) * view.column);
  return {static_cast<const char*>(view.data), (last + 1) * element};
}

}  // namespace

StreamEngine::StreamEngine(const Source& source, const StreamOptions& options)
    : batch_(options.batch),
      max_steps_(options.max_steps),
      batch_first_(source.batch_first),
      stacked_state_(source.stacked_state) {
  TORCH_CHECK_VALUE(
      batch_ > 0 && max_steps_ > 0 && options.features >= 0,
      "tenter: expected a stream's batch, max_steps and features to be positive, but got ", batch_,
      ", ", max_steps_, " and ", options.features, ".");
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
  const auto check = [&](Hookable& layer, const StreamLayer& first, const StreamLayer& last,
                         bool batch_first) {
    if (!layer.call_is_hooked()) return;
    const auto zeros = [&](int64_t width) { return at::zeros({1, batch_, width}, active_->dtype); };
    check_hooks_leave_layer_alone(
        layer,
        {.inputs = {zeros(first.features()), zeros(last.output_features())},
         .state = last.state(),
         .steps = 1,
         .batch = batch_},
        batch_first);
  };
  const auto& layers = active_->layers;
  check(source.root, layers.front(), layers.back(), batch_first_);
  for (size_t i = 0; stacked_state_ && i < layers.size(); ++i)
    check(*source.layers[i], layers[i], layers[i], /*batch_first=*/false);
}

void StreamEngine::add_pipeline(const Source& source, const StreamOptions& options,
                                at::ScalarType dtype) {
  const std::vector<State> states =
      stacked_state_ ? unstack(options.state, source.layers.size()) : std::vector{options.state};
  std::list<Pipeline> added(1);
  auto& [own_dtype, layers, between] = added.front();
  own_dtype = dtype;
  StreamOptions own = options;
  for (RecurrentImpl* layer : source.layers) {
    TORCH_CHECK_VALUE(!layer->options.reverse,
                      "tenter: a stream cannot see the future, so it cannot run a reversed or "
                      "bidirectional layer. Call the layer on the whole sequence.");
    if (!layers.empty()) {
      own.features = layers.back().output_features();
      between.push_back(at::zeros({max_steps_, batch_, own.features}, dtype));
    }
    own.state = states[layers.size()];
    layers.emplace_back(layer->cell(), own, dtype);
  }
  pipelines_.splice(pipelines_.end(), added);
}

void StreamEngine::choose_dtype(at::ScalarType dtype) {
  if (dtype == active_->dtype) return;
  const auto other = std::ranges::find(pipelines_, dtype, &Pipeline::dtype);
  TORCH_CHECK_TYPE(other != pipelines_.end() && !has_run_, "tenter: expected ", active_->dtype,
                   " samples, as the stream",
                   other == pipelines_.end() ? "'s layer has" : " has had since its last reset",
                   ", but got ", dtype, ".");
  active_ = &*other;
}

void StreamEngine::process(const void* in, void* out, int64_t steps, at::ScalarType dtype) {
  choose_dtype(dtype);
  TORCH_CHECK_VALUE(steps == 0 || (steps > 0 && in != nullptr && out != nullptr),
                    "tenter: expected two buffers and a count of steps, but got ", in, ", ", out,
                    " and ", steps, ".");
  const auto dense = [&](void* data, int64_t width) -> loops::Strided {
    if (batch_first_) return {data, width, steps * width, 1};
    return {data, batch_ * width, width, 1};
  };
  run(dense(const_cast<void*>(in), features()), dense(out, output_features()), steps);
}

void StreamEngine::process(const at::Tensor& in, const at::Tensor& out) {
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
  run(from, to, steps);
}

void StreamEngine::run(loops::Strided in, loops::Strided out, int64_t steps) {
  if (steps == 0) return;
  const size_t element = c10::elementSize(active_->dtype);
  const auto read = extent(in, {steps, batch_, features()}, element);
  const auto written = extent(out, {steps, batch_, output_features()}, element);
  const std::less_equal<> not_after;
  TORCH_CHECK_VALUE(not_after(read.data() + read.size(), written.data()) ||
                        not_after(written.data() + written.size(), read.data()) ||
                        (in == out && features() == output_features()),
                    "tenter: the stream's output overlaps its input, and would overwrite steps "
                    "that are still to be read. Give it memory of its own.");

  has_run_ = true;
  auto& [dtype, layers, between] = *active_;
  for (int64_t done = 0; done < steps; done += max_steps_) {
    const auto rest = [&](loops::Strided view) {
      view.data = static_cast<char*>(view.data) + (done * view.step * element);
      return view;
    };
    loops::Strided from = rest(in);
    for (size_t i = 0; i < layers.size(); ++i) {
      const loops::Strided to = i < between.size() ? strided(between[i]) : rest(out);
      layers[i].run(from, to, std::min(max_steps_, steps - done));
      from = to;
    }
  }
}

void StreamEngine::reset() {
  for (StreamLayer& layer : active_->layers) layer.reset();
  has_run_ = false;
}

State StreamEngine::state() const {
  std::vector<State> states;
  for (const StreamLayer& layer : active_->layers) {
    State& copy = states.emplace_back(layer.state());
    for_each_tensor(copy, [](at::Tensor& tensor) { tensor = tensor.clone(); });
  }
  return stacked_state_ ? stack(states) : states[0];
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
  engine().process(in, out, steps, at::kFloat);
}
void Stream::process(const double* in, double* out, int64_t steps) {
  engine().process(in, out, steps, at::kDouble);
}
void Stream::process(const at::Tensor& in, const at::Tensor& out) { engine().process(in, out); }
void Stream::reset() { engine().reset(); }
State Stream::state() const { return engine().state(); }
int64_t Stream::features() const { return engine().features(); }
int64_t Stream::output_features() const { return engine().output_features(); }

}  // namespace tenter
