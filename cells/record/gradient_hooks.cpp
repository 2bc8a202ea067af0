#include "cells/record/gradient_hooks.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <map>

#include "cells/record/interception.h"
#include "cells/record/same_work.h"
#include "cells/record/tracer.h"

namespace tenter::record {
namespace {

using HookPlace = ir::CustomBackward::Kind;

constexpr int kArgument = 1;  // The input of the kCustom node that gets the hooks' result.

constexpr const char* kWritesPastAHook =
    "the step writes in place to a tensor that a module with a backward hook has passed on";

// Copies all that some values need into a graph of their own. It may read real tensors and numbers,
// but of the step's own values only the given gradients.
class HookGraph {
 public:
  // By their nodes in the step, the indices that the gradients have in a CustomBackward.
  HookGraph(Tracer& tracer, std::map<ir::NodeId, int> gradients)
      : tracer_(tracer), gradients_(std::move(gradients)) {}

  void store(ir::Expr value, int input) {
    const ir::Graph& step = tracer_.builder().graph();
    std::vector<bool> needed(value.id + 1);
    needed[value.id] = true;
    for (ir::NodeId id = value.id; id >= 0; --id) {
      if (!needed[id]) continue;
      for (const ir::NodeId operand : step[id].inputs) needed[operand] = true;
    }
    for (ir::NodeId id = 0; id <= value.id; ++id) {
      if (needed[id] && !copies_.contains(id)) copies_[id] = copy(step, id).id;
    }
    builder_.sink(ir::Op::kStore, {builder_[copies_[value.id]]}, input);
  }

  ir::Graph graph() const { return prune(builder_.graph()); }

 private:
  ir::Expr copy(const ir::Graph& step, ir::NodeId id) {
    const ir::Node& node = step[id];
    if (gradients_.contains(id)) return builder_.source(node.op, node.width, gradients_[id]);
    if (node.op == ir::Op::kInput || node.op == ir::Op::kState) {
      tracer_.refuse(
          "a gradient depends on more than itself and the gradient of the module's only output");
    }
    return builder_.copy(step, id, [&](ir::NodeId operand) { return copies_[operand]; });
  }

  Tracer& tracer_;
  std::map<ir::NodeId, int> gradients_;
  ir::Builder builder_;
  std::map<ir::NodeId, ir::NodeId> copies_;
};

// Without what it taps.
ir::Graph own_part(ir::Graph graph) {
  for (ir::Node& node : graph.nodes) {
    if (node.op == ir::Op::kStore && node.index != kArgument)
      node = {.op = ir::Op::kLiteral, .width = 1};
  }
  return prune(graph);
}

int64_t count_present(const auto& forms) {
  return std::ranges::count_if(forms, [](const auto& form) { return form.has_value(); });
}

}  // namespace

GradientHooks::GradientHooks(Tensors& inputs, bool at_inputs)
    : tracer_(Interception::tracer()), call_(tracer_.functions().number_a_call()) {
  tracer_.functions().join_graph();
  if (at_inputs) input_forms_ = forms_of(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    Input& input = inputs_.emplace_back();
    if (!inputs[i].defined() || !tracer_.is_symbol(inputs[i])) continue;
    input.original = inputs[i];
    if (at_inputs && input_forms_[i]) inputs[i] = gated(inputs[i], HookPlace::kHookAtInput, {});
    input.given = inputs[i];
    input.value = tracer_.read(input.given);
  }
}

void GradientHooks::finish(Tensors& outputs, Hooks pre_hooks, Hooks hooks) {
  tracer_.functions().join_graph();
  const Forms forms = forms_of(outputs);
  std::vector<Effect> at_outputs = record({}, forms, pre_hooks);
  if (count_present(input_forms_) > 0) {
    std::vector<Effect> at_inputs = record(input_forms_, forms, hooks);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!input_forms_[i]) continue;
      tracer_.builder().backward_of(inputs_[i].value).graph = std::move(at_inputs[i].graph);
    }
  }
  const Tensors results = outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (forms[i])
      outputs[i] = gated(results[i], HookPlace::kHookAtOutput, std::move(at_outputs[i]));
  }
  pass_on_writes(results, outputs);
}

GradientHooks::Forms GradientHooks::forms_of(const Tensors& tensors) const {
  Forms forms(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const at::Tensor& tensor = tensors[i];
    if (!tensor.defined() || !tensor.requires_grad()) continue;
    if (!tracer_.is_symbol(tensor))
      tracer_.refuse("a tensor that is the same at each step would need each step's gradient");
    forms[i] = {tracer_.shape_of(tensor), tensor.scalar_type()};
  }
  return forms;
}

at::Tensor GradientHooks::gated(const at::Tensor& tensor, HookPlace kind, Effect effect) {
  ir::Builder& builder = tracer_.builder();
  const ir::Expr value = tracer_.read(tensor, tracer_.shape_of(tensor));
  std::vector operands{value, value};
  for (const int slot : effect.tap_slots)
    operands.push_back(builder.source(ir::Op::kInput, value.width(), slot));
  at::Tensor copy = tensor.clone();
  tracer_.symbols().rebind(copy,
                           builder.custom(operands, {1, std::move(effect.graph), kind, call_}));
  return copy;
}

// A gradient may be absent in some steps, such as the last one's for the next state. The graph has
// no branch for that, so the hooks must treat the others the same either way.
std::vector<GradientHooks::Effect> GradientHooks::record(const Forms& inputs, const Forms& outputs,
                                                         Hooks hooks) {
  const bool has_one_output = count_present(outputs) == 1;
  std::vector<Effect> effects = record_once(inputs, outputs, hooks, has_one_output);

  tracer_.taps().ignores_gradients = true;
  const auto reset = c10::make_scope_exit([&] { tracer_.taps().ignores_gradients = false; });
  const auto expect_same = [&](const Forms& some_inputs, const Forms& some_outputs) {
    std::vector<Effect> fewer;
    try {
      fewer = record_once(some_inputs, some_outputs, hooks, has_one_output);
    } catch (const Tracer::Stop&) {
      throw;
    } catch (const std::exception&) {  // The plain loop would fail in such a step.
      return tracer_.forget_exception();
    }
    const Forms& present = inputs.empty() ? some_outputs : some_inputs;
    for (size_t i = 0; i < effects.size(); ++i) {
      if (present[i] &&
          !compute_the_same(own_part(effects[i].graph), fewer[i].graph, tracer_.so_far())) {
        tracer_.refuse("a gradient depends on whether another one is defined");
      }
    }
  };
  const auto for_each_alone = [](const Forms& forms, const auto& visit) {
    for (size_t i = 0; i < forms.size() && count_present(forms) > 1; ++i) {
      Forms alone(forms.size());
      alone[i] = forms[i];
      if (alone[i]) visit(alone);
    }
  };
  for_each_alone(inputs, [&](const Forms& alone) { expect_same(alone, outputs); });
  for_each_alone(outputs, [&](const Forms& alone) { expect_same(inputs, alone); });
  return effects;
}

std::vector<GradientHooks::Effect> GradientHooks::record_once(const Forms& inputs,
                                                              const Forms& outputs, Hooks hooks,
                                                              bool reads_output_gradient) {
  const CustomFunctions::InBackward in_backward(tracer_.functions());
  const auto gradients_for = [&](const Forms& forms, std::vector<ir::NodeId>& nodes) {
    Tensors gradients(forms.size());
    nodes.resize(forms.size(), ir::kNoNode);
    for (size_t i = 0; i < forms.size(); ++i) {
      if (!forms[i]) continue;
      const ir::Expr node = tracer_.functions().placeholder(forms[i]->shape.width());
      nodes[i] = node.id;
      gradients[i] = tracer_.make(node, forms[i]->shape, forms[i]->dtype);
    }
    return gradients;
  };
  std::vector<ir::NodeId> input_nodes;
  std::vector<ir::NodeId> output_nodes;
  Tensors grad_inputs = gradients_for(inputs, input_nodes);
  Tensors grad_outputs = gradients_for(outputs, output_nodes);
  {
    const at::NoGradGuard no_grad;
    hooks(grad_inputs, grad_outputs);
  }
  if (!in_backward.is_pure()) tracer_.refuse("a gradient is drawn at random, or from integers");

  const bool is_pre = inputs.empty();
  const Forms& forms = is_pre ? outputs : inputs;
  const Tensors& results = is_pre ? grad_outputs : grad_inputs;
  if (results.size() != forms.size()) tracer_.refuse("a gradient is added or removed");
  const std::vector<Taps::Gradient> taps = tracer_.taps().take_gradients();
  std::vector<Effect> effects(forms.size());
  for (size_t i = 0; i < forms.size(); ++i) {
    const at::Tensor& result = results[i];
    if (result.defined() && (!forms[i] || result.scalar_type() != forms[i]->dtype ||
                             result.sizes() != forms[i]->shape.whole(tracer_.batch()))) {
      tracer_.refuse("a gradient is made up, or gets another shape or dtype");
    }
    if (!forms[i]) continue;
    std::map<ir::NodeId, int> readable{
        {(is_pre ? output_nodes : input_nodes)[i], ir::CustomBackward::kGradient}};
    if (!is_pre && reads_output_gradient)
      readable[std::ranges::max(output_nodes)] = ir::CustomBackward::kOutputGradient;
    HookGraph graph(tracer_, std::move(readable));
    if (result.defined()) {
      const Shape& shape = forms[i]->shape;
      graph.store(
          tracer_.builder().broadcast(tracer_.read(result, shape), static_cast<int>(shape.width())),
          kArgument);
    }
    for (const Taps::Gradient& tap : taps) {
      if (tap.position != i) continue;
      effects[i].tap_slots.push_back(tap.slot);
      graph.store(tap.value, kArgument + static_cast<int>(effects[i].tap_slots.size()));
    }
    effects[i].graph = graph.graph();
  }
  return effects;
}

// As BackwardSetup::finish() does it for real tensors.
void GradientHooks::pass_on_writes(const Tensors& results, Tensors& outputs) {
  Symbols& symbols = tracer_.symbols();
  const auto forbid_writes_if_shared = [&](size_t i, const at::Tensor& other) {
    if (outputs[i].is_same(results[i]) || !symbols.share_storage(results[i], other)) return false;
    symbols.forbid_writes(outputs[i], kWritesPastAHook);
    return true;
  };
  for (size_t i = 0; i < results.size(); ++i) {
    for (size_t other = 0; other < results.size(); ++other) {
      if (other != i) forbid_writes_if_shared(i, results[other]);
    }
  }
  for (const auto& [original, given, value] : inputs_) {
    if (!given.defined()) continue;
    const bool is_written = tracer_.read(given).id != value.id;
    const auto returned = std::ranges::find_if(
        results, [&](const at::Tensor& result) { return result.is_same(given); });
    if (is_written && returned != results.end()) {
      at::Tensor& output = outputs[returned - results.begin()];
      output = original.copy_(output);
      continue;
    }
    if (is_written && !original.is_same(given)) original.copy_(given);
    for (size_t i = 0; i < results.size(); ++i) {
      if (forbid_writes_if_shared(i, given)) symbols.forbid_writes(original, kWritesPastAHook);
    }
  }
}

}  // namespace tenter::record
