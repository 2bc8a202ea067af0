#include "cells/record/rules.h"

namespace tenter::record {

const Rule* find_rule(std::string_view name, bool is_complex) {
  static const auto* const tables = [] {
    auto* both = new std::array<Rules, 2>;
    auto& [real, complex] = *both;
    for (const auto add :
         {add_activation_rules, add_elementwise_rules, add_index_rules, add_layer_rules,
          add_normalization_rules, add_product_rules, add_random_rules, add_reduction_rules,
          add_shape_rules, add_view_rules, add_rules_that_make_complex_numbers}) {
      add(real);
    }
    add_view_rules(complex);
    add_product_rules(complex);
    add_complex_rules(complex);
    // These are written in calls that take complex numbers.
    for (const char* name :
         {"stack", "roll", "repeat", "new_zeros", "new_empty", "new_full", "new_ones"}) {
      complex[name] = real.at(name);
    }
    return both;
  }();
  const Rules& rules = (*tables)[is_complex ? 1 : 0];
  const auto found = rules.find(name);
  return found == rules.end() ? nullptr : &found->second;
}

}  // namespace tenter::record
