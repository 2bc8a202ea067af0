// Traced backward hooks. Each tensor of the hooked call passes through a kCustom node, whose
// backward is what the hooks do to a symbolic gradient.
//
//   GradientHooks gates(inputs, has_more_than_pre_hooks);  // After the forward pre-hooks.
//   Tensors outputs = body(inputs);                        // And the forward hooks.
//   gates.finish(outputs, run_backward_pre_hooks, run_backward_hooks);
//
// Use it only while a step is recorded in grad mode. Either call may stop the recording.
#pragma once

#include <absl/functional/function_ref.h>
#include <tenter/scan.h>

#include <optional>
#include <vector>

#include "cells/ir/builder.h"
#include "cells/record/shape.h"

namespace tenter::record {

class Tracer;

class GradientHooks {
 public:
  // Each list has a place for each of the call's tensors, undefined where there is no gradient.
  // Pre-hooks get no grad_inputs and may replace grad_outputs; the others may replace grad_inputs.
  // They are called several times if they have several gradients, to see what they do without some.
  using Hooks = absl::FunctionRef<void(Tensors& grad_inputs, Tensors& grad_outputs)>;

  // With `at_inputs`, it replaces the inputs that may need a gradient.
  GradientHooks(Tensors& inputs, bool at_inputs);

  // Records the hooks, and replaces the outputs.
  void finish(Tensors& outputs, Hooks pre_hooks, Hooks hooks);

 private:
  struct Form {
    Shape shape;
    at::ScalarType dtype;
  };
  // Empty for a tensor that has no gradient.
  using Forms = std::vector<std::optional<Form>>;

  struct Input {
    at::Tensor original, given;  // Undefined unless it is a symbol.
    ir::Expr value;              // As it was given.
  };

  // What the hooks make of one tensor's gradient.
  struct Effect {
    ir::Graph graph;
    std::vector<int> tap_slots;
  };

  Forms forms_of(const Tensors& tensors) const;
  at::Tensor gated(const at::Tensor& tensor, ir::CustomBackward::Kind kind, Effect effect);
  std::vector<Effect> record(const Forms& inputs, const Forms& outputs, Hooks hooks);
  std::vector<Effect> record_once(const Forms& inputs, const Forms& outputs, Hooks hooks,
                                  bool reads_output_gradient);
  void pass_on_writes(const Tensors& results, Tensors& outputs);

  Tracer& tracer_;
  int call_;
  Forms input_forms_;  // Empty unless there are hooks at the inputs.
  std::vector<Input> inputs_;
};

}  // namespace tenter::record
