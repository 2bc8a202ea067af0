// The arguments of one run of a step, with random numbers in random layouts.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/kernels/step.h"
#include "tests/support/dice.h"

namespace tenter::testing {

// The memory of a slot, gaps included. Each number is exact in float32.
struct Array {
  std::vector<double> numbers;
  int64_t first = 0;
  int64_t step = 0;
  int64_t row = 0;
  int64_t column = 0;

  double& at(int64_t in_step, int64_t in_row, int64_t in_column) {
    return numbers[first + (in_step * step) + (in_row * row) + (in_column * column)];
  }
};

struct Call {
  int64_t steps = 1;
  int64_t batch = 1;
  std::vector<int64_t> lengths;
  bool padding_first = false;
  int threads = 1;
  bool has_strided_columns = false;
  bool has_nan = false;
  std::vector<Array> arrays;  // By slot.
};

// Sets the arrays.
Call with_arrays(Call call, const Step& step, Dice& dice);

}  // namespace tenter::testing
