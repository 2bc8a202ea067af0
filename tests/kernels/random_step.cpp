#include "tests/kernels/random_step.h"

#include <algorithm>
#include <utility>

#include "cells/passes/simplify.h"

namespace tenter::testing {
namespace {

using ir::Expr;
using ir::Op;

// A bit for each axis that a value has. The outermost has the lowest.
using AxisSet = unsigned;
constexpr AxisSet kAllAxes = 7;
constexpr int kAxes = 3;
constexpr int kLargestWeight = 20000;

bool includes(AxisSet axes, int axis) { return ((axes >> axis) & 1U) != 0; }

struct Shaped {
  Expr value;
  AxisSet axes = 0;
};

// Each draw has a statement of its own, since the order of arguments differs between compilers.
class StepDrawer {
 public:
  StepDrawer(const StepRecipe& recipe, Dice& dice) : recipe_(recipe), dice_(dice) {}

  Step run() && {
    for (int64_t count = dice_.pick({1, 1, 2, 3}); count > 0; --count) {
      const AxisSet axes = states_.empty() ? kAllAxes : any_axes() | kept_axes();
      states_.push_back({builder_.state(width_of(axes)), axes});
    }
    values_ = states_;
    for (int i = 0; i < recipe_.operations; ++i) values_.push_back(operation());
    for (const Shaped& state : states_) builder_.next(state.value, next_of(state));
    const bool is_backward = dice_.one_in(2);
    sink(values_.back(), is_backward);
    for (int64_t count = dice_.below(2 + (recipe_.operations / 3)); count > 0; --count)
      sink(values_[dice_.below(std::ssize(values_))], is_backward);
    return builder_.finish();
  }

 private:
  int size_of(AxisSet axes, int axis) const {
    return includes(axes, axis) ? recipe_.sizes[axis] : 1;
  }
  int width_of(AxisSet axes, int first_axis = 0) const {
    int width = 1;
    for (int axis = first_axis; axis < kAxes; ++axis) width *= size_of(axes, axis);
    return width;
  }
  ir::Along along(AxisSet axes, int axis) const {
    return {size_of(axes, axis), width_of(axes, axis + 1)};
  }
  AxisSet kept_axes() const { return recipe_.keeps_heads_apart ? 1 : 0; }
  AxisSet any_axes() { return dice_.one_in(3) ? kAllAxes : dice_.below(kAllAxes + 1); }
  int any_axis() { return static_cast<int>(kept_axes() + dice_.below(kAxes - kept_axes())); }

  ir::Axes layout_of(AxisSet axes) const {
    ir::Axes layout;
    for (int axis = 0; axis < kAxes; ++axis)
      layout.push_back({size_of(axes, axis), along(axes, axis).inner});
    return layout;
  }

  Expr expanded(Shaped from, AxisSet to) {
    ir::Axes layout = layout_of(from.axes);
    for (int axis = 0; axis < kAxes; ++axis) {
      if (!includes(from.axes, axis)) layout[axis] = {size_of(to, axis), 0};
    }
    return builder_.view(from.value, {0, layout});
  }

  // Along the neighbouring axes from `first` up to `end`.
  Shaped reduced(Op op, Shaped from, int first, int end) {
    const int inner = width_of(from.axes, end);
    const int length = width_of(from.axes, first) / inner;
    Expr value = builder_.reduce(op, from.value, {length, inner});
    if (op == Op::kSum && length > 1 && !dice_.one_in(3))
      value = value * builder_.literal(1.0 / length);
    return {value, from.axes & ~((1U << end) - (1U << first))};
  }

  Expr with_axes(Shaped from, AxisSet to) {
    for (int axis = 0; axis < kAxes; ++axis) {
      if (!includes(to, axis)) from = reduced(Op::kSum, from, axis, axis + 1);
    }
    return expanded(from, to);
  }

  // It is exact, so a function with jumps may read it.
  Shaped argument(AxisSet axes) {
    const int width = width_of(axes);
    const int extra = !recipe_.keeps_heads_apart && dice_.one_in(5) ? dice_.pick({1, 8, width}) : 0;
    const auto make = dice_.pick(
        {&StepBuilder::input, &StepBuilder::input, &StepBuilder::vector, &StepBuilder::constant});
    const Expr whole = (builder_.*make)(width + extra);
    return {builder_.slice(whole, dice_.one_in(2) ? extra : 0, width), axes};
  }

  Shaped number(double value) {
    return {dice_.one_in(2) ? builder_.literal(value) : builder_.scalar(value)};
  }

  Shaped operand() {
    if (dice_.one_in(4)) return argument(any_axes());
    return dice_.one_in(16) ? number(dice_.pick({0., 1., -.5, .75})) : dice_.recent(values_);
  }

  Shaped apply(Op op, Shaped a, Shaped b = {}, Shaped c = {}) {
    const AxisSet axes = a.axes | b.axes | c.axes;
    const Expr first = expanded(a, axes);
    if (!b.value) return {builder_.elementwise(op, {first}), axes};
    if (!c.value) return {builder_.elementwise(op, {first, expanded(b, axes)}), axes};
    return {builder_.elementwise(op, {first, expanded(b, axes), expanded(c, axes)}), axes};
  }

  Shaped positive(Shaped a) { return {Abs(a.value) + builder_.literal(0.5), a.axes}; }

  Shaped function_of(Shaped a) {
    switch (dice_.below(8)) {
      case 0:
        return apply(dice_.pick({Op::kSqrt, Op::kRsqrt, Op::kLog, Op::kLog1p}), positive(a));
      case 1:
        return apply(dice_.pick({Op::kExp, Op::kExpm1}), apply(Op::kNeg, positive(a)));
      case 2: {
        const Shaped exponent = number(dice_.pick({1., 2., 3., .5, -.5, -1., -2., 1.5}));
        return apply(Op::kPowNumber, positive(a), exponent);
      }
      default:
        return apply(dice_.pick({Op::kTanh, Op::kTanh, Op::kSigmoid, Op::kSigmoid, Op::kRelu,
                                 Op::kSilu, Op::kSoftplus, Op::kNeg}),
                     a);
    }
  }

  Shaped arithmetic_on(Shaped a) {
    Shaped b = operand();
    if (dice_.one_in(2)) std::swap(a, b);
    if (dice_.one_in(12)) return apply(Op::kDiv, a, positive(b));
    if (dice_.one_in(6)) {
      const Shaped c = operand();
      return apply(dice_.pick({Op::kMulAdd, Op::kLerp}), a, b, c);
    }
    return apply(dice_.pick({Op::kAdd, Op::kAdd, Op::kSub, Op::kMul, Op::kMul, Op::kMul,
                             Op::kMaximum, Op::kMinimum, Op::kTanhGrad, Op::kSigmoidGrad}),
                 a, b);
  }

  Shaped with_jumps(Shaped a) {
    const Shaped exact = argument(any_axes());
    if (dice_.one_in(5)) return apply(Op::kCopySign, a, exact);
    if (dice_.one_in(4))
      return apply(Op::kAdd, a, apply(dice_.pick({Op::kFloor, Op::kTrunc, Op::kRound}), exact));
    const Shaped bound = argument(any_axes());
    const Op test = dice_.pick({Op::kEq, Op::kNe, Op::kLt, Op::kLe, Op::kGt, Op::kGe});
    const Shaped mask = apply(test, exact, bound);
    return apply(Op::kWhere, mask, a, operand());
  }

  Shaped reduction_of(Shaped a) {
    if (dice_.one_in(4)) a = {expanded(a, kAllAxes), kAllAxes};
    if (dice_.one_in(2)) a = apply(Op::kMul, a, operand());
    const int first = any_axis();
    const int end = dice_.one_in(4) ? std::min(kAxes, first + 2) : first + 1;
    return reduced(dice_.one_in(4) ? Op::kMax : Op::kSum, a, first, end);
  }

  Expr narrowed(Shaped a, int axis, int first, int length) {
    ir::Axes layout = layout_of(a.axes);
    layout[axis].size = length;
    return builder_.view(a.value, {first * layout[axis].stride, layout});
  }

  // The end of `a` along an axis, and then the start of itself or of another value.
  Shaped shifted(Shaped a) {
    const int axis = any_axis();
    const int size = size_of(a.axes, axis);
    if (size == 1) return a;
    const int by = std::min(size - 1, dice_.pick({1, 1, 3, 4, 8, 16, size / 2}));
    const Shaped b = dice_.one_in(2) ? a : Shaped{with_axes(operand(), a.axes), a.axes};
    std::array pieces{narrowed(a, axis, by, size - by), narrowed(b, axis, 0, by)};
    if (dice_.one_in(3)) pieces = {narrowed(b, axis, 0, by), narrowed(a, axis, 0, size - by)};
    if (dice_.one_in(3)) pieces[1] = Tanh(pieces[1]);
    return {builder_.cat(pieces, along(a.axes, axis).outer(a.value.width())), a.axes};
  }

  // Some columns, from anywhere in a function of several values side by side.
  Shaped spliced(Shaped a) {
    Expr all = builder_.cat(std::array{operand().value, a.value, operand().value});
    if (!dice_.one_in(3)) all = dice_.one_in(2) ? Tanh(all) : all * all;
    const AxisSet axes = width_of(kAllAxes) <= all.width() ? any_axes() : a.axes;
    const auto first = static_cast<int>(dice_.below(all.width() - width_of(axes) + 1));
    return {builder_.slice(all, first, width_of(axes)), axes};
  }

  // Flipped along an axis, or transposed with the next.
  Shaped rearranged(Shaped a) {
    const int axis = any_axis();
    ir::Axes layout = layout_of(a.axes);
    int offset = 0;
    if (axis + 1 < kAxes && !dice_.one_in(3)) {
      std::swap(layout[axis], layout[axis + 1]);
    } else {
      offset = (layout[axis].size - 1) * layout[axis].stride;
      layout[axis].stride *= -1;
    }
    return {builder_.view(a.value, {offset, layout}), a.axes};
  }

  ir::Weight weight(int rows, int columns, bool is_written) {
    ir::Weight weight{.rows = rows};
    for (int left = columns; left > 0; left -= weight.blocks.back().columns) {
      const int each = dice_.one_in(4) ? 1 + static_cast<int>(dice_.below(left)) : left;
      const int first_row = dice_.pick({0, 0, 0, 3});
      weight.blocks.push_back(
          {builder_.matrix(first_row + rows, each, is_written), first_row, each});
    }
    return weight;
  }

  // To several values side by side, as the gates of a cell are.
  Shaped product_of(Shaped a) {
    Expr rows = dice_.one_in(5) ? builder_.input(dice_.pick({1, 2, 3, 4, 5})) : a.value;
    if (dice_.one_in(4)) rows = builder_.cat(std::array{rows, operand().value});
    const AxisSet axes = any_axes();
    const int each = width_of(axes);
    const int gates = dice_.pick({1, 1, 2, 3});
    const int width = gates * each;
    if (int64_t{rows.width()} * width > kLargestWeight) return a;
    const bool transposed = dice_.one_in(3);
    ir::Weight matrix =
        transposed ? weight(width, rows.width(), false) : weight(rows.width(), width, false);
    matrix.transposed = transposed;
    for (const ir::Weight& known : builder_.graph().weights) {
      if (known.width_in() == rows.width() && known.width_out() == width && dice_.one_in(2))
        matrix = known;
    }
    Expr addend;
    if (dice_.one_in(3)) {
      const Expr thin = builder_.input(dice_.pick({1, 2, 4}));
      addend = builder_.product(thin, weight(thin.width(), width, false));
    } else if (dice_.one_in(2)) {
      addend = gates == 1 ? with_axes(operand(), axes) : builder_.vector(width);
    }
    const Expr all = addend && dice_.one_in(2) ? builder_.product(rows, matrix) + addend
                                               : builder_.product(rows, matrix, addend);
    for (int gate = 1; gate < gates; ++gate)
      values_.push_back(function_of({builder_.slice(all, gate * each, each), axes}));
    return {builder_.slice(all, 0, each), axes};
  }

  Expr indices(int count, int length) { return builder_.input(count) * builder_.literal(length); }

  // These have no machine code, so they cut a stage in two.
  Shaped interpreted(Shaped a) {
    const ir::Along axis = along(a.axes, any_axis());
    const int width = a.value.width();
    switch (dice_.below(6)) {
      case 0:
        return {builder_.cumulate(a.value, Sigmoid(argument(a.axes).value), axis), a.axes};
      case 1:
        return {builder_.gather(a.value, indices(width / axis.inner, axis.length), axis), a.axes};
      case 2:
        return {builder_.scatter(a.value, indices(width / axis.inner, axis.length), axis, width),
                a.axes};
      case 3:
        return {a.value + Sin(builder_.iota(width)), a.axes};
      default:
        return apply(dice_.pick({Op::kSin, Op::kErf}), a);
    }
  }

  Shaped operation() {
    const Shaped a = dice_.one_in(8) ? argument(any_axes()) : dice_.recent(values_);
    if (recipe_.has_products && dice_.one_in(5)) return product_of(a);
    const int64_t choice = dice_.below(42);
    if (choice < 16) return arithmetic_on(a);
    if (choice < 23) return function_of(a);
    if (choice < 25) return with_jumps(a);
    if (choice < 33) return reduction_of(a);
    if (recipe_.keeps_heads_apart && !dice_.one_in(4)) return arithmetic_on(a);
    if (choice < 37) return shifted(a);
    if (choice < 39) return spliced(a);
    return choice < 41 ? rearranged(a) : interpreted(a);
  }

  // It joins the values, so that sinks and other states read it too.
  Expr next_of(Shaped state) {
    Shaped next{with_axes(dice_.recent(dice_.one_in(8) ? states_ : values_), state.axes),
                state.axes};
    if (dice_.one_in(2)) next = apply(Op::kTanh, next);
    if (dice_.one_in(2)) next = apply(Op::kMulAdd, state, number(0.5), next);
    if (!recipe_.keeps_heads_apart && dice_.one_in(8)) next = shifted(state);
    values_.push_back(next);
    return next.value;
  }

  void sink(Shaped a, bool is_backward) {
    if (recipe_.keeps_heads_apart && a.value.node().level != ir::Level::kRecurrent) return;
    if (dice_.one_in(3)) a = reduction_of(a);
    if (recipe_.keeps_heads_apart && dice_.one_in(3)) {
      a.value = builder_.sum(a.value, along(a.axes, 0));
      if (dice_.one_in(2)) a.value = builder_.sum(a.value, {a.value.width(), 1});
    }
    const int width = a.value.width();
    const int64_t choice = is_backward ? dice_.below(recipe_.has_products ? 8 : 5) : 0;
    if (choice < 2) return builder_.store(a.value);
    if (choice < 4) return builder_.add_over_rows(a.value);
    if (choice == 4) return builder_.add_over_steps(a.value);
    const Expr other = dice_.recent(values_).value;
    if (choice == 5 || int64_t{width} * other.width() > kLargestWeight) {
      builder_.sink(Op::kAddAtIndex, {a.value, indices(1, 3)}, builder_.matrix(1, 3 * width, true),
                    {3, width});
    } else {
      builder_.sink(Op::kAddOuter, {a.value, other},
                    builder_.intern(weight(width, other.width(), true)));
    }
  }

  const StepRecipe& recipe_;
  Dice& dice_;
  StepBuilder builder_;
  std::vector<Shaped> states_;
  std::vector<Shaped> values_;
};

}  // namespace

Step random_step(const StepRecipe& recipe, Dice& dice) { return StepDrawer(recipe, dice).run(); }

ir::Graph optimized(const ir::Graph& graph) {
  // A recording has no such sinks or weights, and its products have no addends yet.
  const bool is_backward = std::ranges::any_of(graph.nodes, [&](const ir::Node& node) {
    if (node.op != Op::kProduct)
      return is_sink(node.op) && node.op != Op::kNext && node.op != Op::kStore;
    const ir::Weight& weight = graph.weights[node.index];
    return node.inputs.size() > 1 || weight.transposed || weight.blocks.size() > 1;
  });
  return passes::keep_only_values(is_backward ? passes::optimize_backward(graph)
                                              : passes::optimize_forward(graph));
}

}  // namespace tenter::testing
