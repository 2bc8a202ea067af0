// Lets a recording go on past an operator that does not fuse, so that one explain() lists them all.
// The operator runs on made-up data, only for the shapes of its results.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "cells/record/tracer.h"

namespace tenter::record {

class Survey {
 public:
  // Before the operator is tried, which may take its arguments.
  Survey(Tracer& tracer, const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

  bool has_unplaced_input() const { return has_unplaced_input_; }
  // Throws Tracer::Stop where the step could tell: at a read of data, or a write to a real tensor.
  void push_made_up_results(torch::jit::Stack& stack);

 private:
  c10::IValue made_up(const c10::IValue& argument) const;
  c10::IValue symbolic(const c10::IValue& result) const;

  Tracer& tracer_;
  const c10::OperatorHandle& op_;
  std::vector<c10::IValue> arguments_;
  c10::TensorImpl* written_ = nullptr;  // Not a holder, which an in-place operator would notice.
  bool has_unplaced_input_ = false;
};

}  // namespace tenter::record
