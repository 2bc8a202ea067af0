// tenter._core. Python checks and flattens the arguments; tenter/_core.pyi has the signatures.
#include <tenter/running_rows.h>
#include <torch/csrc/Exceptions.h>

#include "cells/loops/slot_tensors.h"
#include "cells/record/spelling.h"
#include "cells/record/tracer.h"
#include "cells/runtime/scan.h"
#include "cells/runtime/side_by_side.h"
#include "cells/runtime/stream_pipeline.h"
#include "python/binding/pure_step.h"
#include "python/binding/recurrence.h"
#include "python/binding/traced_hooks.h"

namespace tenter::python {
namespace {

using MaybeTensor = std::optional<at::Tensor>;

struct Call {
  record::Sequence sequence;
  runtime::Settings settings;
};

Call make_call(const Tensors& state, const Tensors& inputs, uint8_t fusion,
               std::optional<int64_t> steps, bool reverse, bool batch_first,
               const MaybeTensor& lengths, const MaybeTensor& resets, const Tensors& reset_to,
               int32_t segment_steps, uint8_t schedule, bool is_drop_in) {
  return {runtime::make_sequence(state, inputs,
                                 {.steps = steps,
                                  .reverse = reverse,
                                  .batch_first = batch_first,
                                  .lengths = lengths.value_or(at::Tensor()),
                                  .resets = resets.value_or(at::Tensor()),
                                  .reset_to = reset_to,
                                  .segment_steps = segment_steps}),
          {static_cast<Fusion>(fusion), static_cast<Schedule>(schedule), segment_steps,
           is_drop_in ? at::Float32Op::RNN : at::Float32Op::MATMUL}};
}

// Python gives them again, in its own words and at the caller's line.
struct Warnings : c10::WarningHandler {
  void process(const c10::Warning& warning) override { texts.push_back(warning.msg()); }
  std::vector<std::string> texts;
};

auto run_scan(py::object step, const Call& call, const PureStep* pure) {
  PythonRecurrence recurrence(std::move(step), pure);
  Warnings warnings;
  const c10::WarningUtils::WarningHandlerGuard collect(&warnings);
  const py::gil_scoped_release no_gil;
  Scanned scanned = runtime::scan(recurrence, call.sequence, call.settings, [] { return true; });
  return std::tuple(std::move(scanned.state), std::move(scanned.outputs), std::move(warnings.texts),
                    recurrence.recalled_nesting());
}

// The last state and the outputs of each.
auto scan_side_by_side(py::object step, const Call& call, py::object other_step,
                       const Call& other_call) {
  PythonRecurrence recurrence(std::move(step));
  PythonRecurrence other(std::move(other_step));
  const py::gil_scoped_release no_gil;
  const auto both =
      runtime::scan_side_by_side({{{recurrence, call.sequence, call.settings},
                                   {other, other_call.sequence, other_call.settings}}});
  std::vector<std::pair<Tensors, Tensors>> results;
  if (!both) return results;
  for (const auto& [state, outputs] : *both) results.emplace_back(state, outputs);
  return results;
}

auto explain_scan(py::object step, const Call& call) {
  PythonRecurrence recurrence(std::move(step));
  const py::gil_scoped_release no_gil;
  const Plan plan = runtime::plan_of(
      runtime::choose_path(recurrence, call.sequence, call.settings, /*survey=*/true));
  std::optional<int> schedule;
  if (plan.schedule) schedule = static_cast<int>(*plan.schedule);
  return std::tuple(plan.fused, plan.reason, schedule, plan.graph, plan.code);
}

using runtime::StreamPipeline;

// `like` is one step of the input.
auto make_pipeline(const at::Tensor& like, int64_t max_steps, size_t directions, bool stacked_state,
                   bool whole_sequences) {
  return std::make_unique<StreamPipeline>(
      StreamPipeline::Arrangement{like.size(1), like.size(2), like.scalar_type(), max_steps,
                                  directions, stacked_state, whole_sequences});
}

void add_stream_layer(StreamPipeline& pipeline, py::object step, const Tensors& state,
                      const at::Tensor& first, bool reverse) {
  PythonRecurrence recurrence(std::move(step));
  const py::gil_scoped_release no_gil;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  pipeline.add_layer(recurrence, runtime::make_sequence(state, {first}, {.reverse = reverse}));
}

// Both are [steps, batch, features], in the stream's sizes and dtype.
void run_stream(StreamPipeline& pipeline, const at::Tensor& in, const at::Tensor& out) {
  TORCH_CHECK_VALUE(is_strided(in), "tenter: expected a block to be a plain tensor, but got ",
                    in.toString(), ".");
  pipeline.run(strided(in), strided(out), in.size(0));
}

void reset_stream(StreamPipeline& pipeline, const std::optional<Tensors>& state) {
  if (!state) return pipeline.reset();
  pipeline.check_state(*state);
  pipeline.reset(*state);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is pybind11's.
void translate_error(std::exception_ptr error) {
  try {
    std::rethrow_exception(error);
  } catch (const c10::Error&) {
    torch::translate_exception_to_python(error);
  } catch (const python_error&) {
    torch::translate_exception_to_python(error);
  }
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  py::register_local_exception_translator(translate_error);
  record::spelling = {.fusion_auto = R"(fusion="auto")",
                      .fusion_off = R"(fusion="off")",
                      .fusion_required = R"(fusion="required")"};
  module.attr("STOP") = record::Tracer::Stop::kText;
  py::class_<Call>(module, "Call", py::module_local()).def(py::init(&make_call));
  module.def("scan", &run_scan);
  module.def("scan_side_by_side", &scan_side_by_side);
  module.def("leaves_threads_idle", &runtime::leaves_threads_idle);
  module.def("explain", &explain_scan);
  module.def("running_rows", &running_rows);
  module.def("is_recording", &record::is_recording);
  bind_pure_steps(module);
  bind_traced_hooks(module);
  py::class_<StreamPipeline>(module, "StreamPipeline", py::module_local())
      .def(py::init(&make_pipeline))
      .def("add_layer", &add_stream_layer)
      .def("output_features", &StreamPipeline::output_features)
      .def("run", &run_stream, py::call_guard<py::gil_scoped_release>())
      .def("reset", &reset_stream)
      .def("state", &StreamPipeline::state);
}

}  // namespace tenter::python
