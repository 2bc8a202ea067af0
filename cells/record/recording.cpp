#include "cells/record/recording.h"

#include <algorithm>

#include "cells/record/interception.h"
#include "cells/record/running_rows.h"
#include "cells/record/tracer.h"

namespace tenter::record {
namespace {

using Dtypes = std::vector<at::ScalarType>;

std::optional<std::string> unsupported_call(const Sequence& sequence) {
  if (auto mode = active_dispatch_mode()) return mode;
  if (std::ranges::all_of(sequence.inputs, is_plain) &&
      std::ranges::all_of(sequence.state, is_plain)) {
    return std::nullopt;
  }
  return "the input or state is not a plain strided tensor, or has a forward gradient";
}

Dtypes dtypes_of(const Tensors& state) {
  Dtypes dtypes;
  for (const at::Tensor& tensor : state) dtypes.push_back(tensor.scalar_type());
  return dtypes;
}

void trace(Tracer& tracer, Recurrence& recurrence, const Sequence& sequence,
           const Dtypes& state_dtypes) {
  tracer.set_owner(recurrence);
  const auto record = [&] {
    try {
      const auto [state, x] = tracer.begin(sequence, state_dtypes);
      // A fused step computes only running rows. As a symbol, this cannot be summed over the batch.
      const RunningRows rows([&] {
        return tracer.make(tracer.builder().literal(1), tracer.shape_of_rows({}), at::kBool);
      });
      const Interception interception(tracer);
      tracer.end(recurrence.step(state, x));
    } catch (const Tracer::Stop&) {  // NOLINT(bugprone-empty-catch): the tracer has the reason.
    } catch (const std::exception& error) {
      // If the step is at fault and not the missing data, running it stepwise throws this again.
      tracer.note_exception(error);
    }
  };
  recurrence.watch(record, [&](Obstacle obstacle) { tracer.stop(std::move(obstacle)); });
}

// NOLINTNEXTLINE(misc-no-recursion): once, in float64.
Recording record_once(Recurrence& recurrence, const Sequence& sequence, const Dtypes& state_dtypes,
                      const RecordOptions& options) {
  Tracer tracer(sequence.batch, sequence.device, options);
  trace(tracer, recurrence, sequence, state_dtypes);
  if (tracer.any_symbol_kept())
    recurrence.collect_garbage([&] { return !tracer.any_symbol_kept(); });
  TORCH_CHECK(!tracer.any_symbol_kept(), "tenter: the step of ", recurrence.name(),
              tracer.so_far().hook_authors != 0 ? ", or a traced hook in it," : "",
              " keeps one of its tensors after it returns.", kSideEffectRemedy);
  if (!tracer.input_error().empty()) {
    std::string shapes;
    for (const at::Tensor& x : sequence.inputs)
      shapes += c10::str(shapes.empty() ? "" : ", ", x.sizes());
    TORCH_CHECK_VALUE(
        false, "tenter: ", recurrence.name(), " ", tracer.input_error(),
        shapes.empty() ? "" : "; the input has shape [steps, batch, features] = ", shapes, ".");
  }
  if (!tracer.has_widened() || tracer.so_far().obstacle) return std::move(tracer).recording();
  return record_once(recurrence, sequence, state_dtypes,
                     {at::kDouble, options.survey, options.on_draw});
}

}  // namespace

Recording record_step(Recurrence& recurrence, const Sequence& sequence,
                      const RecordOptions& options) {
  if (auto obstacle = recurrence.obstacle()) return {.obstacle = std::move(obstacle)};
  if (auto reason = unsupported_call(sequence)) return {.obstacle = {{*std::move(reason)}}};
  Dtypes state_dtypes = dtypes_of(sequence.state);
  Recording recording = record_once(recurrence, sequence, state_dtypes, options);

  // A step may change its state's dtypes, as under autocast, and so those of the next step's
  // results.
  for (int64_t step = 1; step < sequence.steps && !recording.obstacle; ++step) {
    Dtypes next;
    for (const RowType& type : recording.last_state) next.push_back(type.dtype);
    if (next == std::exchange(state_dtypes, next)) break;
    Recording later = record_once(recurrence, sequence, state_dtypes, options);
    if (later.obstacle) return later;
    if (later.graph != recording.graph || later.scalars != recording.scalars ||
        step > std::ssize(next)) {
      return {.obstacle = {{"the step changes its state's dtype, and then what it does"}}};
    }
    for (size_t i = 0; i < later.outputs.size(); ++i) {
      later.outputs[i].dtype =
          c10::promoteTypes(later.outputs[i].dtype, recording.outputs[i].dtype);
    }
    recording = std::move(later);
  }
  return recording;
}

Fit try_input(Recurrence& recurrence, const Sequence& sequence) {
  Tracer tracer(sequence.batch, sequence.device, {});
  trace(tracer, recurrence, sequence, dtypes_of(sequence.state));
  const int64_t shortfall = tracer.shortfall();
  return {std::move(tracer).recording().obstacle, shortfall};
}

void trace_hook(size_t author, absl::FunctionRef<std::string()> where,
                absl::FunctionRef<void()> hook) {
  Interception::tracer().trace_hook(author, where, hook);
}

bool is_recording() { return Interception::is_active(); }

}  // namespace tenter::record
