// Turns a step into a graph by calling it on tensors that hold no data.
#pragma once

#include <ATen/core/Generator.h>
#include <tenter/export.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cells/ir/graph.h"
#include "cells/ir/signature.h"
#include "cells/loops/plain_tensors.h"
#include "cells/record/recurrence.h"
#include "cells/record/rows.h"
#include "cells/record/sequence.h"
#include "cells/record/taps.h"

namespace tenter::record {

// An input that is still to be drawn.
struct Noise {
  using Fill = std::function<void(const at::Tensor&)>;

  int slot;
  Fill fill;
  at::Generator generator;  // The one that `fill` draws from.
  uint64_t seed;            // Its seed, as the step had left it.
};

// What only the data can show to be wrong. Each has a column in the result that counts faults.
enum class Fault : uint8_t { kInteger, kIndex, kProbability };
inline constexpr size_t kFaults = 3;

struct Recording {
  std::optional<Obstacle> obstacle;  // If there is one, the rest is empty.
  ir::Graph graph;
  // Its first slots are the sequence's inputs and then its state.
  ir::Signature signature;
  at::ScalarType dtype{};  // Of the products. All else is computed in its at::toOpMathType().
  // By slot, what the step reads besides its inputs and state. They have their autograd history:
  // work on weights alone has already been done, by LibTorch.
  Tensors captured;
  std::vector<Noise> noise;
  std::vector<double> scalars;
  // A hash of the operators, numbers and tensors that went into the captured tensors and the noise.
  size_t real_work = 0;
  // Whether LibTorch has done more with a tensor from outside the step than take views of it.
  bool has_worked_on_weights = false;
  std::vector<RowType> outputs, last_state;
  // A hash of the authors of the traced hooks. 0 if there is none.
  size_t hook_authors = 0;
  std::vector<Tap> taps;  // The slots of their values follow those of the outputs.
};

struct RecordOptions {
  // Of the products. A step that asks for float64 gets it. Undefined leaves it to the step.
  at::ScalarType dtype = at::ScalarType::Undefined;
  // Goes on past an operation that does not fuse, to list the others too.
  bool survey = false;
  // Is called where the step would draw.
  std::function<void(const at::Generator&)> on_draw;
};

// Runs only traced hooks. Throws if the step has side effects or cannot take the sequence, whose
// batch must not be empty.
TENTER_API Recording record_step(Recurrence& recurrence, const Sequence& sequence,
                                 const RecordOptions& options);

struct Fit {
  std::optional<Obstacle> obstacle;
  int64_t shortfall = 0;  // How many more features the first product that failed would need.
};

// Tries the step on input that may have the wrong width.
Fit try_input(Recurrence& recurrence, const Sequence& sequence);

// Runs a traced hook, or records a part of one, in the step that is being recorded. `where` begins
// the reason for any obstacle in it, as in `in a traced hook of "gate"`. `author` stands for the
// hook's code, which has to earn trust as a step's does; 0 needs none.
void trace_hook(size_t author, absl::FunctionRef<std::string()> where,
                absl::FunctionRef<void()> hook);

// Whether this thread is inside a step that is being recorded.
bool is_recording();

}  // namespace tenter::record
