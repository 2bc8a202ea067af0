#include "cells/record/custom_functions.h"

#include <ATen/ops/zeros.h>
#include <ATen/record_function.h>
#include <absl/container/flat_hash_set.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <algorithm>

#include "cells/passes/linearity.h"
#include "cells/record/interception.h"
#include "cells/record/same_work.h"
#include "cells/record/tracer.h"

namespace tenter::record {
namespace {

using ir::CustomBackward;
using ir::Expr;
using torch::autograd::variable_list;

constexpr const char* kInBackward = "in the backward of a custom autograd::Function, ";

// Moves what depends on the two placeholders into a graph of its own. What that reads of the rest
// joins `inputs`.
class Extraction {
 public:
  Extraction(Expr gradient, Expr result, std::vector<Expr>& inputs)
      : outer_(*gradient.builder), inputs_(inputs), ids_(outer_.graph().size(), ir::kNoNode) {
    ids_[gradient.id] =
        inner_.source(ir::Op::kInput, gradient.width(), CustomBackward::kGradient).id;
    ids_[result.id] = inner_.source(ir::Op::kInput, result.width(), CustomBackward::kResult).id;
    const ir::Graph& graph = outer_.graph();
    for (ir::NodeId id = result.id + 1; id < graph.size(); ++id) {
      const auto is_inside = [&](ir::NodeId input) { return ids_[input] != ir::kNoNode; };
      if (std::ranges::none_of(graph[id].inputs, is_inside)) continue;
      ids_[id] = inner_.copy(graph, id, [&](ir::NodeId input) { return inside(input).id; }).id;
    }
  }

  void store(Expr gradient, int input) {
    inner_.sink(ir::Op::kStore, {inside(gradient.id)}, input);
  }
  ir::Graph graph() const { return prune(inner_.graph()); }

 private:
  Expr inside(ir::NodeId id) {
    if (ids_[id] != ir::kNoNode) return inner_[ids_[id]];
    const auto index = std::ranges::find(inputs_, id, &Expr::id) - inputs_.begin();
    if (index == std::ssize(inputs_)) inputs_.push_back(outer_[id]);
    return inner_.source(ir::Op::kInput, outer_[id].width(), static_cast<int>(index));
  }

  ir::Builder& outer_;
  std::vector<Expr>& inputs_;
  std::vector<ir::NodeId> ids_;
  ir::Builder inner_;
};

at::IntArrayRef sizes_of(const torch::autograd::InputMetadata& metadata) {
  return C10_AS_INTARRAYREF_SLOW(metadata.shape_as_dim_vector());
}

// As one row, so that it may do anything with its gradient's axes.
bool has_linear_backward(torch::autograd::Node& node, const Tracer& outer) try {
  const at::NoGradGuard no_grad;
  Tracer tracer(1, outer.device(), {.dtype = outer.so_far().dtype});
  const Interception interception(tracer);
  variable_list gradients(node.num_inputs());
  for (int i = 0; i < std::ssize(gradients); ++i) {
    const torch::autograd::InputMetadata& result = node.input_metadata(i);
    if (result.was_default_constructed()) continue;
    const Shape shape{at::DimVector(sizes_of(result))};
    gradients[i] =
        tracer.make(tracer.builder().source(ir::Op::kState, tracer.checked_width(shape.width()), i),
                    shape, result.dtype().toScalarType());
  }
  for (const at::Tensor& gradient : node(std::move(gradients))) {
    if (!gradient.defined()) continue;
    if (!tracer.is_symbol(gradient)) return false;
    tracer.builder().sink(ir::Op::kStore, {tracer.read(gradient, tracer.shape_of(gradient))}, 0);
  }
  return !tracer.so_far().obstacle && tracer.so_far().noise.empty() &&
         passes::is_linear_in_states(tracer.builder().graph(), tracer.so_far().scalars);
} catch (std::exception& error) {
  outer.notice(error);
  return false;
}

struct ProbeIsOver : std::exception {};

bool has_type(const torch::autograd::Node& node, std::string_view name) {
  return std::string_view(typeid(node).name()).find(name) != std::string_view::npos;
}

}  // namespace

// By its type, since Python's nodes go by the name of the user's class.
bool is_custom_function(const torch::autograd::Node& node) {
  return has_type(node, "CppNode") || has_type(node, "PyNode");
}

std::vector<torch::autograd::Node*> nodes_behind(std::initializer_list<at::TensorList> lists,
                                                 uint64_t first_node) {
  std::vector<torch::autograd::Node*> nodes;
  absl::flat_hash_set<const torch::autograd::Node*> seen;
  const auto add = [&](torch::autograd::Node* node) {
    // Each thread numbers its own nodes, and a parameter's has the highest number there is.
    if (node != nullptr && node->thread_id() == at::RecordFunction::currentThreadId() &&
        node->sequence_nr() >= first_node && node->num_outputs() > 0 && seen.insert(node).second) {
      nodes.push_back(node);
    }
  };
  for (const at::TensorList tensors : lists) {
    for (const at::Tensor& tensor : tensors) {
      if (tensor.defined()) add(tensor.grad_fn().get());
    }
  }
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const torch::autograd::Edge& edge : nodes[i]->next_edges()) add(edge.function.get());
  }
  return nodes;
}

CustomFunctions::InBackward::InBackward(CustomFunctions& functions)
    : functions_(functions),
      draws_(functions.tracer_.so_far().noise.size()),
      expectations_(functions.tracer_.expectation_count()) {
  functions.storages_before_backward_ = functions.tracer_.symbols().storage_count();
  functions.first_symbol_of_backward_ = functions.tracer_.symbols().size();
}

CustomFunctions::InBackward::~InBackward() {
  functions_.storages_before_backward_ = 0;
  functions_.first_symbol_of_backward_ = 0;
}

bool CustomFunctions::InBackward::is_pure() const {
  const Tracer& tracer = functions_.tracer_;
  return draws_ == tracer.so_far().noise.size() && expectations_ == tracer.expectation_count();
}

Expr CustomFunctions::placeholder(int64_t width) {
  return tracer_.builder().source(ir::Op::kInput, tracer_.checked_width(width), --placeholders_);
}

// Nothing tells of set_materialize_grads() but the zeros that autograd makes before backward runs.
bool CustomFunctions::fills_absent_gradients(torch::autograd::Node& node, size_t results) {
  awaited_zeros_ = results;
  try {
    node(variable_list(node.num_inputs()));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the count has the answer.
  }
  return std::exchange(awaited_zeros_, 0) == 0;
}

void CustomFunctions::count_zeros(const std::string& name) {
  if (name != "aten::zeros" || --awaited_zeros_ == 0) throw ProbeIsOver();
}

// NOLINTNEXTLINE(misc-no-recursion): a backward's own operators come here, but find nothing new.
void CustomFunctions::join_graph() {
  may_be_new_ = false;
  if (!tracer_.grad_mode()) return;
  Symbols& symbols = tracer_.symbols();
  std::map<uint64_t, std::vector<at::Tensor>> fresh;
  for (size_t number = first_symbol_of_backward_; number < symbols.size(); ++number) {
    const at::Tensor& symbol = symbols[number];
    if (!symbol.grad_fn()) continue;
    if (has_gradient_hook(symbol)) tracer_.refuse(Tracer::kGradientHook);
    const auto known = results_.find({symbol.grad_fn()->sequence_nr(), symbol.output_nr()});
    if (known == results_.end()) {
      fresh[symbol.grad_fn()->sequence_nr()].push_back(symbol);
    } else {  // A saved result, which its backward has just unpacked.
      symbols.rebind(symbol, tracer_.read(known->second.symbol));
      symbol.unsafeGetTensorImpl()->set_autograd_meta(nullptr);
    }
  }
  for (const auto& [order, results] : fresh) join(NodePointer(results[0].grad_fn()), results);
}

at::Tensor CustomFunctions::argument_behind(const torch::autograd::Edge& edge) {
  if (const auto* leaf = dynamic_cast<torch::autograd::AccumulateGrad*>(edge.function.get())) {
    return leaf->variable;
  }
  const auto result = results_.find({edge.function->sequence_nr(), edge.input_nr});
  if (result != results_.end() && result->second.node == edge.function)
    return result->second.symbol;
  // A real tensor that is gone. Only its place in the autograd graph is needed.
  const Unrecorded unrecorded;
  const torch::autograd::InputMetadata& metadata = edge.function->input_metadata(edge.input_nr);
  at::Tensor stand_in = at::zeros(sizes_of(metadata), metadata.options());
  torch::autograd::impl::set_gradient_edge(stand_in, edge);
  return stand_in;
}

// NOLINTNEXTLINE(misc-no-recursion)
void CustomFunctions::join(const NodePointer& node, const std::vector<at::Tensor>& results) {
  Symbols& symbols = tracer_.symbols();
  ir::Builder& builder = tracer_.builder();
  std::vector<Expr> values;
  values.reserve(results.size());
  for (const at::Tensor& result : results)
    values.push_back(tracer_.read(result, tracer_.shape_of(result)));
  std::vector<Expr> inputs{builder.cat(values)};
  const int width = tracer_.checked_width(inputs[0].width());
  const auto bind_results = [&](Expr all) {
    for (int first = 0; const at::Tensor& result : results) {
      const auto own = static_cast<int>(tracer_.shape_of(result).width());
      symbols.rebind(result, builder.slice(all, std::exchange(first, first + own), own));
    }
  };

  const Expr gradient = placeholder(width);
  const Expr own_result = placeholder(width);
  for (const at::Tensor& result : results) {
    if (symbols.is_aliased(result)) symbols.forbid_writes(result, kWritesWhatItSaved);
  }
  bind_results(own_result);
  ir::CustomBackward backward = record_backward(node, results, gradient, own_result, inputs);
  bind_results(builder.custom(inputs, std::move(backward)));
}

// NOLINTNEXTLINE(misc-no-recursion)
variable_list CustomFunctions::run_backward(torch::autograd::Node& node, variable_list gradients) {
  for (at::Tensor& gradient : gradients) {  // Copies, since it may write to them.
    if (!gradient.defined()) continue;
    const Shape shape = tracer_.shape_of(gradient);
    gradient = tracer_.make(tracer_.read(gradient, shape), shape, gradient.scalar_type());
  }
  variable_list found;
  {
    const at::NoGradGuard no_grad;
    found = node(std::move(gradients));
  }
  join_graph();
  return found;
}

// needs_input_grad() is true of every symbol here, but in a loop it may be false of any. In C++ it
// looks at the node's edges. The Python package checks its own functions.
// NOLINTNEXTLINE(misc-no-recursion)
void CustomFunctions::expect_same_gradients_alone(torch::autograd::Node& node,
                                                  const variable_list& gradients,
                                                  const variable_list& together,
                                                  ir::NodeId first_of_backward) {
  if (!has_type(node, "CppNode") ||
      std::ranges::count_if(node.next_edges(), &torch::autograd::Edge::is_valid) < 2) {
    return;
  }
  const auto work_for = [&](const at::Tensor& symbol) {
    return work_behind(tracer_.read(symbol, tracer_.shape_of(symbol)), first_of_backward);
  };
  const torch::autograd::edge_list edges = node.next_edges();
  const auto restore = c10::make_scope_exit([&] { node.next_edges() = edges; });
  for (size_t i = 0; i < edges.size(); ++i) {
    if (!edges[i].is_valid()) continue;
    node.next_edges().assign(edges.size(), {});
    node.next_edges()[i] = edges[i];
    const at::Tensor alone = run_backward(node, gradients)[i];
    const auto is_symbol = [&](const at::Tensor& found) {
      return found.defined() && tracer_.is_symbol(found);
    };
    const bool is_same =
        is_symbol(alone) && is_symbol(together[i])
            ? compute_the_same(work_for(together[i]), work_for(alone), tracer_.so_far())
            : is_symbol(alone) == is_symbol(together[i]) &&
                  alone.defined() == together[i].defined();
    if (!is_same) tracer_.refuse("a gradient depends on whether another one is needed");
  }
}

// NOLINTNEXTLINE(misc-no-recursion)
CustomBackward CustomFunctions::record_backward(const NodePointer& node,
                                                const std::vector<at::Tensor>& results,
                                                Expr gradient, Expr own_result,
                                                std::vector<Expr>& inputs) {
  Symbols& symbols = tracer_.symbols();
  ir::Builder& builder = tracer_.builder();
  const InBackward in_backward(*this);
  const size_t first_of_backward = symbols.size();
  variable_list gradients(node->num_inputs());
  for (int first = 0; const at::Tensor& result : results) {
    const Shape& shape = tracer_.shape_of(result);
    const auto own = static_cast<int>(shape.width());
    gradients[result.output_nr()] =
        tracer_.make(builder.slice(gradient, std::exchange(first, first + own), own), shape,
                     result.scalar_type());
    results_[{node->sequence_nr(), result.output_nr()}] = {node, result};
    result.unsafeGetTensorImpl()->set_autograd_meta(nullptr);
    result.set_requires_grad(true);
  }
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined() && !node->input_metadata(i).was_default_constructed()) {
      tracer_.refuse(
          "a custom autograd::Function gives one result twice, or one that depends on neither "
          "input nor state");
    }
  }

  if (results.size() > 1 && !fills_absent_gradients(*node, results.size())) {
    tracer_.refuse(
        "a custom autograd::Function has several results and set_materialize_grads(false), so its "
        "backward could tell in which steps one has no gradient");
  }

  const bool had_obstacle = tracer_.so_far().obstacle.has_value();
  std::vector<Expr> outgoing;
  try {
    const variable_list found = run_backward(*node, gradients);
    expect_same_gradients_alone(*node, gradients, found, gradient.id);
    gradients.clear();
    for (size_t i = 0; i < found.size() && i < node->num_outputs(); ++i) {
      if (!node->next_edge(i).is_valid()) continue;
      const at::Tensor argument = argument_behind(node->next_edge(i));
      const bool is_symbol = tracer_.is_symbol(argument);
      if (!found[i].defined() && !is_symbol) continue;
      const at::Tensor& model =
          found[i].defined() && tracer_.is_symbol(found[i]) ? found[i] : argument;
      if (!tracer_.is_symbol(model) || !at::is_expandable_to(argument.sizes(), model.sizes()) ||
          (found[i].defined() && found[i].sizes() != model.sizes())) {
        tracer_.refuse("a gradient is not one for each row");
      }
      // Autograd sums a gradient that is wider than its argument, as the derivative of this read
      // does.
      const Shape& shape = tracer_.shape_of(model);
      const auto read = [&](const at::Tensor& tensor) {
        return builder.broadcast(tracer_.read(tensor, shape), static_cast<int>(shape.width()));
      };
      outgoing.push_back(found[i].defined() ? read(found[i]) : Expr());
      const int storages = std::exchange(storages_before_backward_, 0);
      inputs.push_back(read(argument));
      storages_before_backward_ = storages;
      if (is_symbol) torch::autograd::impl::get_autograd_meta(argument)->grad_accumulator_.reset();
    }
  } catch (const Tracer::Stop&) {
    symbols.excuse_from(first_of_backward);
    if (!had_obstacle) tracer_.blame(kInBackward);
    throw;
  } catch (std::exception& error) {
    symbols.excuse_from(first_of_backward);
    tracer_.notice(error);
    // On its way through an interpreter, a Stop becomes another error.
    if (!had_obstacle && tracer_.so_far().obstacle) {
      tracer_.blame(kInBackward);
      throw Tracer::Stop();
    }
    tracer_.refuse("the backward of a custom autograd::Function threw on tensors without data: " +
                   first_line_of(error));
  }
  if (symbols.any_held_from(first_of_backward) || !in_backward.is_pure()) {
    symbols.excuse_from(first_of_backward);
    tracer_.refuse(
        "the backward of a custom autograd::Function keeps a tensor, draws, or works on integers");
  }

  CustomBackward backward{.arguments = static_cast<int>(outgoing.size())};
  Extraction extraction(gradient, own_result, inputs);
  for (int i = 0; i < backward.arguments; ++i) {
    if (outgoing[i]) extraction.store(outgoing[i], i + 1);
  }
  backward.graph = extraction.graph();
  return backward;
}

void CustomFunctions::check_those_on_weights() {
  if (!has_paused_) return;
  for (const auto& [order, result] : results_) {
    if (node_has_hooks(*result.node)) tracer_.refuse(Tracer::kGradientHook);
  }
  for (torch::autograd::Node* node : nodes_behind({tracer_.so_far().captured}, first_node_)) {
    if (!is_custom_function(*node)) continue;
    if (node_has_hooks(*node)) tracer_.refuse(Tracer::kGradientHook);
    if (!has_linear_backward(*node, tracer_)) {
      tracer_.refuse(
          "a custom autograd::Function on weights alone has a backward that may not be linear, and "
          "so needs each step's gradient; apply it before the sequence");
    }
  }
}

}  // namespace tenter::record
