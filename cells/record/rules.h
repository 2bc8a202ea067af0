// What each ATen operator becomes in the graph. An operator that LibTorch composes from others,
// such as linear, chunk or lstm_cell, needs no rule: its parts are recorded.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <string_view>

#include "cells/record/operator_call.h"

namespace tenter::record {

// Serves all overloads of a name, and its in-place form. Several results come as a tuple.
using Rule = std::function<c10::IValue(OperatorCall&)>;
using Rules = absl::flat_hash_map<std::string_view, Rule>;

inline void add_rule(Rules& rules, std::initializer_list<std::string_view> names,
                     const Rule& rule) {
  for (const std::string_view name : names) rules[name] = rule;
}

// An optional tensor argument may also come as an undefined tensor.
inline c10::IValue if_defined(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() ? value : c10::IValue();
}

void add_elementwise_rules(Rules& rules);
void add_gate_rules(Rules& rules);
void add_random_rules(Rules& rules);
void add_row_rules(Rules& rules);
void add_shape_rules(Rules& rules);

// Null if there is none.
inline const Rule* find_rule(std::string_view name) {
  static const Rules* const all = [] {
    auto* rules = new Rules;
    add_elementwise_rules(*rules);
    add_gate_rules(*rules);
    add_random_rules(*rules);
    add_row_rules(*rules);
    add_shape_rules(*rules);
    return rules;
  }();
  const auto found = all->find(name);
  return found == all->end() ? nullptr : &found->second;
}

}  // namespace tenter::record
