// Cuts sweeps into loops, and turns the columns that they touch into addresses.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <set>

#include "cells/cpu/jit/block_builder.h"
#include "cells/loops/form.h"

namespace tenter::cpu::jit {

// Where each iteration of a sweep lies in memory.
struct Site {
  Base base;
  int offset = 0;
  loops::Ints axes, strides;   // With none, the iterations are neighbours.
  int last_reader = kForever;  // Of what is stored there.

  int column_of(int iteration) const;
  // Whether the lanes of a vector all have the same column.
  bool is_splat() const { return !strides.empty() && strides.back() == 0; }
};

struct SweepShape {
  int iterations = 0;
  std::set<int> cuts;
  int operations = 1;  // About so many for each vector.
};

class RoutineBuilder {
 public:
  // Builds the iterations from `first` up to `end`.
  using Body = absl::FunctionRef<void(int first, int end)>;

  explicit RoutineBuilder(CodeTarget target) : lanes_(target.lanes()), block_(target) {}

  // Says that the sweeps before this one are complete.
  void begin_sweep(int number);
  // How many iterations go into the body of the loops.
  int body_size(const SweepShape& shape) const;
  // A short sweep has no loop, and joins the block of those before it.
  void sweep(const SweepShape& shape, Body body);

  // These are for a body, or for code without a loop.
  BlockBuilder& block() { return block_; }
  Address address(const Site& site, int iteration);
  Value load(const Site& site, int iteration, int count);
  // Scratch is padded, and takes a whole vector unless the store is `exact`.
  void store(const Site& site, int iteration, int count, Value value, bool exact = false);

  Routine finish() &&;

 private:
  void begin_block(std::vector<int> trips = {});

  int lanes_;
  Routine routine_;
  BlockBuilder block_;
  std::vector<int> loop_steps_;  // The iterations in one trip of each loop.
  int sweep_ = 0;
};

}  // namespace tenter::cpu::jit
