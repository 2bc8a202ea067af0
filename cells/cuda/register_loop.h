// The loop as straight-line programs, in which a thread owns the same numbers of the state at every
// step. Its columns never change, so the state, the constants and the addresses stay in registers.
//
// With products, a thread owns a hidden unit with all its gates, and threads exchange the operands.
// Without, threads meet only within a warp, and each computes its own copy of any state that it
// reads.
#pragma once

#include <utility>
#include <vector>

#include "cells/cuda/row_program.h"
#include "cells/cuda/tiling.h"

namespace tenter::cuda {

// A whole step, as the lowering hands it over.
struct StepWork {
  struct Output {
    loops::Load load;  // Of neighbouring columns.
    int array;
  };

  // The index of a kInput is an array, that of a kState one of `next_states`, and that of a
  // kProduct counts the loop's products.
  std::vector<loops::Nest> nests;
  std::vector<loops::Load> next_states;
  std::vector<Output> outputs;
};

// Every thread of a row sends `operands`, and after a barrier gets `results` numbers back.
struct Exchange {
  ir::Op op;    // kProduct, or a kSum or kMax of the whole row.
  int product;  // As in StepWork.
  std::vector<int> operands;
  int results = 1;
  int barrier = 0;
};

// Its values are those of a ColumnLoop, but for these:
//   kInput      reads array number `index`
//   kState      is a column of state number `index`
//   kProduct    is result number `column.first` of exchange number `index`
//   kSum, kMax  join their input over the lanes that differ in the bits of `index`
struct ThreadProgram {
  static constexpr int kBeforeTheSteps = -1;

  struct Output {
    int value;
    int target;  // An array, or for a last state its number.
    Column column;
    Column copy;  // Of the threads that have this column, the one for which this is 0 writes.
  };

  int threads = 0;  // For each row. Position 0 counts them.
  std::vector<Position> positions;
  std::vector<Value> values;
  std::vector<std::pair<int, int>> updates;  // A kState, and the value that it takes on.
  std::vector<Output> outputs, last_states;
  std::vector<Exchange> exchanges;

  int barriers = 0;
  // By value: how many of a step's barriers come before it, or else kBeforeTheSteps.
  std::vector<int> sections;
  // The inputs that a step loads.
  int inputs = 0;
  // An estimate of the numbers and the addresses that outlive a section, those inputs included.
  int live_numbers = 0;
  int live_addresses = 0;

  int registers(int real_bytes) const {
    return (live_numbers * real_bytes / 4) + (3 * live_addresses);
  }
};

struct RegisterLoop {
  // Arrays. `resumed` has the slot of `last`.
  struct StateArrays {
    int first, resumed, last;
  };

  // One if it has exchanges. Otherwise there is one for each width that the step writes.
  std::vector<ThreadProgram> threads;
  std::vector<StateArrays> states;

  bool has_exchanges() const { return !threads[0].exchanges.empty(); }
};

struct Program;

// Sets `program.registers`, unless a thread would need another's numbers in any other way, or too
// many registers.
void add_register_loop(Program& program, const StepWork& step, const Tilings& tilings,
                       const std::vector<RegisterLoop::StateArrays>& states);

}  // namespace tenter::cuda
