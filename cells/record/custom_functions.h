// Custom autograd::Functions in a step. Their forward is recorded like any other work, without
// gradients. Autograd then hangs a node on the results, whose backward is recorded in turn, on
// symbolic gradients. So it need not be linear.
#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/function.h>

#include <map>
#include <vector>

#include "cells/ir/builder.h"

namespace tenter::record {

class Tracer;

// Whether it belongs to an autograd::Function, in C++ or in Python.
bool is_custom_function(const torch::autograd::Node& node);

// The history of these tensors, as far as this thread has made it since number `first_node`.
std::vector<torch::autograd::Node*> nodes_behind(std::initializer_list<at::TensorList> lists,
                                                 uint64_t first_node);

class CustomFunctions {
 public:
  static constexpr const char* kWritesWhatItSaved =
      "the step writes in place to a tensor that a custom autograd::Function has saved or passed "
      "on";

  // While one lives, the operators are those of a backward pass.
  class InBackward {
   public:
    explicit InBackward(CustomFunctions& functions);
    InBackward(const InBackward&) = delete;
    InBackward& operator=(const InBackward&) = delete;
    ~InBackward();

    // Whether it has so far drawn nothing, and needs no check of its data.
    bool is_pure() const;

   private:
    CustomFunctions& functions_;
    size_t draws_;
    size_t expectations_;
  };

  explicit CustomFunctions(Tracer& tracer) : tracer_(tracer) {}

  // Call when an operator runs with the grad mode paused.
  void note_pause() { has_paused_ = may_be_new_ = true; }
  // Whether a function may have returned since join_graph().
  bool may_be_new() const { return may_be_new_; }
  // Gives the results of those that have their gradients. Call before one is read or anything
  // written.
  void join_graph();

  // A function on weights alone has run for real, once, and its backward will get the sum of all
  // steps' gradients. Refuses unless that is the same.
  void check_those_on_weights();

  // A gradient that comes into a backward. It never reaches a pass, so it needs no slot.
  ir::Expr placeholder(int64_t width);
  // For CustomBackward::call.
  int number_a_call() { return ++calls_; }
  // Call for each operator.
  void note_operator(const std::string& name) {
    if (awaited_zeros_ > 0) count_zeros(name);
  }

  bool is_in_backward() const { return storages_before_backward_ > 0; }
  // Whether a backward is being recorded, and has not made this storage itself.
  bool is_in_backward_of(int storage) const { return storage < storages_before_backward_; }
  // Drops its hold on tensors.
  void forget() { results_.clear(); }

 private:
  using NodePointer = decltype(torch::autograd::Edge::function);

  // One result of a function that has joined the graph, or is joining it.
  struct Result {
    NodePointer node;
    at::Tensor symbol;
  };

  void join(const NodePointer& node, const std::vector<at::Tensor>& results);
  ir::CustomBackward record_backward(const NodePointer& node,
                                     const std::vector<at::Tensor>& results, ir::Expr gradient,
                                     ir::Expr own_result, std::vector<ir::Expr>& inputs);
  torch::autograd::variable_list run_backward(torch::autograd::Node& node,
                                              torch::autograd::variable_list gradients);
  void expect_same_gradients_alone(torch::autograd::Node& node,
                                   const torch::autograd::variable_list& gradients,
                                   const torch::autograd::variable_list& together,
                                   ir::NodeId first_of_backward);
  bool fills_absent_gradients(torch::autograd::Node& node, size_t results);
  void count_zeros(const std::string& name);
  at::Tensor argument_behind(const torch::autograd::Edge& edge);

  Tracer& tracer_;
  uint64_t first_node_ = at::sequence_number::peek();
  bool has_paused_ = false;
  bool may_be_new_ = false;
  int storages_before_backward_ = 0;
  size_t first_symbol_of_backward_ = 0;
  int placeholders_ = 0;
  int calls_ = 0;
  size_t awaited_zeros_ = 0;
  // By the node's sequence number, and the result's own.
  std::map<std::pair<uint64_t, uint32_t>, Result> results_;
};

}  // namespace tenter::record
