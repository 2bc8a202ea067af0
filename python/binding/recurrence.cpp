#include "python/binding/recurrence.h"

#include <ATen/SavedTensorHooks.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>

#include "cells/record/tracer.h"

namespace tenter::python {
namespace {

Scanned checked_result(const py::handle& result, const Tensors& state) {
  auto [next, outputs] = result.cast<std::pair<Tensors, Tensors>>();
  for (size_t i = 0; i < state.size(); ++i) {
    TORCH_CHECK_VALUE(next.at(i).sizes() == state[i].sizes(), "tenter: expected tensor ", i,
                      " of the state to keep its shape ", state[i].sizes(),
                      ", but the step returned ", next[i].sizes(), ".");
  }
  return {std::move(next), std::move(outputs)};
}

}  // namespace

PythonRecurrence::PythonRecurrence(py::object step, const PureStep* pure)
    : step_(std::move(step)),
      name_(step_.attr("name").cast<std::string>()),
      author_(step_.attr("author").cast<uint64_t>()),
      pure_(pure) {}

const std::type_info* PythonRecurrence::author() const {
  return author_ == 0 ? nullptr : &typeid(PythonRecurrence);
}

std::optional<record::FixedStep> PythonRecurrence::fixed_step() const {
  if (pure_ == nullptr) return std::nullopt;
  record::FixedStep fixed{pure_->words};
  for (const at::Tensor& tensor : pure_->tensors) fixed.weights.push_back(&tensor);
  return fixed;
}

std::optional<int64_t> PythonRecurrence::fixed_nesting() const {
  const py::gil_scoped_acquire gil;
  return step_.attr("fixed_nesting")().cast<std::optional<int64_t>>();
}

bool PythonRecurrence::defer_errors(absl::FunctionRef<void()> call) const {
  try {
    call();
    return true;
  } catch (const py::error_already_set&) {
    if (!deferred_) deferred_ = std::current_exception();
    return false;
  }
}

Scanned PythonRecurrence::step(const Tensors& state, const Tensors& x) {
  const py::gil_scoped_acquire gil;
  if (!is_recording_) return checked_result(step_.attr("run")(state, x), state);
  py::object result = py::none();
  defer_errors([&] { result = step_.attr("record")(state, x); });
  if (result.is_none()) throw record::Tracer::Stop();
  return checked_result(result, state);
}

void PythonRecurrence::watch(absl::FunctionRef<void()> record,
                             absl::FunctionRef<void(record::Obstacle)> stop) {
  const py::gil_scoped_acquire gil;
  {
    // A checkpoint around the call would take symbols for tensors to recompute.
    const bool was_tracing = at::SavedTensorDefaultHooks::set_tracing(true);
    // The kernels that TorchScript makes for a function would read their data.
    const bool was_optimizing = torch::jit::getGraphExecutorOptimize();
    torch::jit::setGraphExecutorOptimize(false);
    const auto restore = c10::make_scope_exit([&] {
      torch::jit::setGraphExecutorOptimize(was_optimizing);
      at::SavedTensorDefaultHooks::set_tracing(was_tracing);
      is_recording_ = false;
    });
    is_recording_ = true;
    if (defer_errors([&] { step_.attr("begin")(); })) record();
  }
  // Ctrl-C may land in the clean-up too, which can be repeated.
  py::object obstacle = py::none();
  const auto end = [&] { obstacle = step_.attr("end")(); };
  if (!defer_errors(end)) defer_errors(end);
  if (deferred_) std::rethrow_exception(std::exchange(deferred_, nullptr));
  if (obstacle.is_none()) return;
  try {
    auto [reason, expected] = obstacle.cast<std::pair<std::string, bool>>();
    stop({std::move(reason), expected});
  } catch (const record::Tracer::Stop&) {  // NOLINT(bugprone-empty-catch): it has been noted.
  }
}

std::string PythonRecurrence::location() const {
  if (!is_recording_) return {};  // What end() reports has its own.
  const py::gil_scoped_acquire gil;
  std::string words;
  defer_errors([&] { words = step_.attr("location")().cast<std::string>(); });
  return words;
}

void PythonRecurrence::notice(std::exception& error) {
  auto* raised = dynamic_cast<python_error*>(&error);
  if (raised == nullptr) return;
  const py::gil_scoped_acquire gil;
  raised->persist();
  raised->restore();
  const py::error_already_set fetched;
  defer_errors([&] { step_.attr("notice")(fetched.value(), fetched.trace()); });
}

void PythonRecurrence::collect_garbage(absl::FunctionRef<bool()> is_enough) {
  const py::gil_scoped_acquire gil;
  constexpr int kGenerations = 3;
  for (int generation = 0; generation < kGenerations && !is_enough(); ++generation) {
    py::module_::import("gc").attr("collect")(generation);
  }
}

}  // namespace tenter::python
