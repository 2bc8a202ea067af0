// Sums and maxima of vectors, and of the lanes of each.
#pragma once

#include <span>
#include <vector>

#include "cells/cpu/jit/block_builder.h"
#include "cells/ir/op.h"

namespace tenter::cpu::jit {

// Takes terms in short chains, so that it needs few registers and yet does not wait for each.
class Total {
 public:
  // `op` is kSum or kMax.
  explicit Total(ir::Op op) : op_(op) {}

  // One value, or two to be multiplied.
  void add(std::span<const Value> factors);
  // Only its first `count` lanes.
  void add_first(std::span<const Value> factors, int count);
  int terms() const { return terms_; }
  Value result() const;

 private:
  ir::Op op_;
  int terms_ = 0;
  std::vector<Value> chains_;
};

Value identity_of(ir::Op op);
Value combine(ir::Op op, Value a, Value b);
// In halves.
Value combine_all(ir::Op op, std::vector<Value> values);

// Lane i of the result reduces the lanes of lines[i]. Of a single line, all do.
Value fold_lines(ir::Op op, std::vector<Value> lines);

}  // namespace tenter::cpu::jit
