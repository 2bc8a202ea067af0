// A Python step as the runtime takes it. tenter/_step.py is the other side.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include "cells/record/recurrence.h"
#include "python/binding/pure_step.h"

namespace tenter::python {

// Make and destroy it with the GIL. Its methods take the GIL themselves.
class PythonRecurrence final : public record::Recurrence {
 public:
  // `pure` has to outlive it.
  explicit PythonRecurrence(pybind11::object step, const PureStep* pure = nullptr);

  std::optional<int64_t> recalled_nesting() const { return recalled_nesting_; }

  Scanned step(const Tensors& state, const Tensors& x) override;
  std::string name() const override { return name_; }
  const std::type_info* author() const override;
  uint64_t author_number() const override { return author_; }
  std::optional<record::FixedStep> fixed_step() const override;
  std::optional<int64_t> fixed_nesting() const override;
  void note_recall(int64_t nesting) override { recalled_nesting_ = nesting; }
  void watch(absl::FunctionRef<void()> record,
             absl::FunctionRef<void(record::Obstacle)> stop) override;
  std::string location() const override;
  void notice(std::exception& error) override;
  void collect_garbage(absl::FunctionRef<bool()> is_enough) override;

 private:
  // The recorder turns every error into an obstacle, so those that the caller must see, such as
  // Ctrl-C, wait until it has returned. Says whether `call` got through.
  bool defer_errors(absl::FunctionRef<void()> call) const;

  pybind11::object step_;
  std::string name_;
  uint64_t author_;  // 0 for tenter's own steps.
  const PureStep* pure_;
  std::optional<int64_t> recalled_nesting_;
  bool is_recording_ = false;
  mutable std::exception_ptr deferred_;
};

}  // namespace tenter::python
