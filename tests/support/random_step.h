// One run of a random step. It makes the same choices each time, because it starts from one seed.
#pragma once

#include <functional>
#include <vector>

#include "tests/support/dice.h"
#include "tests/support/scan_loop.h"

namespace tenter::testing {

using Shape = std::vector<int64_t>;

// What all runs of a step share. The first, which has real tensors, fills in the lists.
struct RandomStepMemory {
  unsigned seed;
  int64_t batch;
  int64_t steps;
  int64_t classes;  // Every integer is below this, and not negative.
  at::TensorOptions options;
  bool rounds_to_float;
  Tensors captured;
  std::vector<bool> too_large;
};

// The shape of one row. Its sizes are often those of the batch and the steps.
Shape draw_row_shape(Dice& dice, const RandomStepMemory& memory, int64_t rank);

class RandomStep {
 public:
  RandomStep(RandomStepMemory& memory, const Tensors& state, const Tensors& x);

  Scanned run();

 private:
  using Tensor = at::Tensor;
  using AlongAxis = std::function<Tensor(const Tensor& value, int64_t axis)>;

  // Operands, in random_step.cpp. A value has the batch as its first axis, and depends on the state
  // or an input: a backward that is not linear does not fuse on weights alone.
  void keep(const Tensor& value);
  Tensor any() { return dice_.recent(reals_); }
  Tensor of_rank(int64_t least, int64_t most = 3);
  Tensor of_shape(const Shape& row);
  Tensor broadcasting_to(const Tensor& value);
  Tensor integers();
  Tensor mask();
  Tensor complex();
  Tensor fitted(const Tensor& value, const Shape& row);
  Tensor captured(const std::function<Tensor()>& make);
  Tensor weight(const Shape& shape, int64_t fan_in = 1);
  Tensor complex_weight(const Shape& shape, int64_t fan_in = 1);
  Tensor untied(const Tensor& value);
  Tensor bounded(const Tensor& value, double limit);
  Tensor along_an_axis(const Tensor& value, const AlongAxis& operation);
  Tensor next_state(const Tensor& state);
  Tensor output();
  int64_t size() { return draw_row_shape(dice_, memory_, 1)[0]; }
  static Shape row_of(const Tensor& value) { return value.sizes().slice(1).vec(); }

  // Operations, in random_operations.cpp.
  Tensor operation();
  Tensor smooth_function();
  Tensor function_with_a_corner();
  Tensor arithmetic();
  Tensor selection();
  Tensor view_along_an_axis();
  Tensor view_of_all_axes();
  Tensor write_into_a_slice();
  Tensor product_with_a_weight();
  Tensor product_with_heads();
  Tensor product_of_values();
  Tensor reduction();
  Tensor extremum();
  Tensor running_operation();
  Tensor normalisation();
  Tensor lookup();
  Tensor exact_arithmetic();
  Tensor complex_arithmetic();
  Tensor custom_function();

  RandomStepMemory& memory_;
  const Tensors& state_;
  Dice dice_;
  Tensors reals_, integers_, masks_, complexes_;
  size_t next_captured_ = 0;
  size_t next_bound_ = 0;
};

}  // namespace tenter::testing
