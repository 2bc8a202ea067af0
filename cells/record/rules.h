// What each ATen operator becomes in the graph. An operator that LibTorch composes from others,
// such as chunk or lstm_cell, needs no rule: its parts are recorded.
//
// A rule either builds nodes, or is itself written in ATen calls on the symbols, which are recorded
// in turn. Where the result has several tensors, it gives a tuple.
#pragma once

#include <ATen/ATen.h>
#include <absl/container/flat_hash_map.h>

#include <functional>
#include <string_view>

#include "cells/record/operator_call.h"

namespace tenter::record {

// Serves all overloads of a name, and its in-place form.
using Rule = std::function<c10::IValue(OperatorCall&)>;
using Rules = absl::flat_hash_map<std::string_view, Rule>;

inline void add_rule(Rules& rules, std::initializer_list<std::string_view> names,
                     const Rule& rule) {
  for (const std::string_view name : names) rules[name] = rule;
}

void add_activation_rules(Rules& rules);
void add_elementwise_rules(Rules& rules);
void add_index_rules(Rules& rules);
void add_layer_rules(Rules& rules);
void add_normalization_rules(Rules& rules);
void add_product_rules(Rules& rules);
void add_random_rules(Rules& rules);
void add_reduction_rules(Rules& rules);
void add_shape_rules(Rules& rules);
void add_view_rules(Rules& rules);
void add_rules_that_make_complex_numbers(Rules& rules);
void add_complex_rules(Rules& rules);

// Null if there is none. An operator with a complex argument has rules of its own.
const Rule* find_rule(std::string_view name, bool is_complex);

// What several files of rules share.

// The sum over the labels that `result` lacks of a * b, where each axis of a tensor has a label.
using Labels = c10::SmallVector<int, 8>;
at::Tensor contract(OperatorCall& call, at::Tensor a, Labels a_labels, at::Tensor b,
                    Labels b_labels, const Labels& result);

// Passes the gradient only where x is inside.
ir::Expr clamp_to_constants(ir::Expr x, ir::Expr low, ir::Expr high, bool includes_bounds);

}  // namespace tenter::record
