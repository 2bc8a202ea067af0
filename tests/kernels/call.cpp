#include "tests/kernels/call.h"

#include <array>
#include <cmath>
#include <utility>

namespace tenter::testing {
namespace {

struct ArrayAxis {
  int64_t size;
  int64_t* stride;
};

Array lay_out(const Slot& slot, int64_t steps, int64_t rows, bool may_stride_columns, Dice& dice) {
  Array array;
  std::array<ArrayAxis, 3> inner_first{
      {{slot.width, &array.column}, {rows, &array.row}, {steps, &array.step}}};
  if (dice.one_in(4)) std::swap(inner_first[1], inner_first[2]);
  if (may_stride_columns && dice.one_in(3)) std::swap(inner_first[0], inner_first[1]);
  int64_t size = 1;
  for (const auto [count, stride] : inner_first) {
    const bool is_free = stride != &array.column || may_stride_columns;
    const bool is_expanded = is_free && !slot.is_written && dice.one_in(12);
    *stride = is_expanded ? 0 : size + (is_free ? dice.pick({0, 0, 0, 1, 3}) : 0);
    size += *stride * (count - 1);
  }
  if (slot.kind != Slot::Kind::kSequence) array.step = 0;
  if (dice.one_in(3)) {
    array.first = array.step * (steps - 1);
    array.step = -array.step;
  }
  // A gap that is read then spoils a result, and one that is written differs.
  array.numbers.assign(size, slot.is_written ? 0.625 : NAN);
  return array;
}

Array random_array(const Slot& slot, const Call& call, Dice& dice) {
  const int64_t steps = slot.kind == Slot::Kind::kSequence ? call.steps : 1;
  const int64_t rows = slot.kind == Slot::Kind::kMatrix ? slot.rows : call.batch;
  Array array = lay_out(slot, steps, rows, call.has_strided_columns, dice);
  // Few distinct numbers give ties. A product keeps about the size of its operand.
  const double unit = std::ldexp(1.0 / 32, -std::ilogb(slot.rows) / 2);
  for (int64_t step = 0; step < steps; ++step) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int column = 0; column < slot.width; ++column)
        array.at(step, row, column) = static_cast<double>(dice.below(81) - 40) * unit;
    }
  }
  if (call.has_nan && slot.kind == Slot::Kind::kSequence && dice.one_in(2)) {
    const int64_t step = dice.below(steps);
    const int64_t row = dice.below(rows);
    array.at(step, row, dice.below(slot.width)) = NAN;
  }
  return array;
}

}  // namespace

Call with_arrays(Call call, const Step& step, Dice& dice) {
  call.arrays.clear();
  for (const Slot& slot : step.slots) call.arrays.push_back(random_array(slot, call, dice));
  return call;
}

}  // namespace tenter::testing
