#include "cells/cpu/kernel_choice.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace tenter::cpu {
namespace {

using ir::Op;
using loops::Load;
using loops::Nest;

bool fills_vectors(int stride) { return stride == 0 || stride == 1; }

// Whether a kernel can take vectors along this axis: a load reads neighbours, and none jumps.
bool has_vectors_along(const Nest& nest, int axis) {
  const auto stride = [&](const Load& load) { return load.strides[axis]; };
  return std::ranges::all_of(nest.loads, fills_vectors, stride) &&
         std::ranges::count(nest.loads, 1, stride) > 0;
}

// The innermost that is not reduced, or -1.
int last_parallel_axis(const Nest& nest) {
  const int axes = static_cast<int>(nest.axes.size());
  return (nest.end_reduced == axes ? nest.first_reduced : axes) - 1;
}

std::optional<Direction> direction_of(const Nest& nest) {
  const int parallel = last_parallel_axis(nest);
  if (parallel >= 0 && has_vectors_along(nest, parallel)) return Direction::kAcross;
  if (!has_vectors_along(nest, nest.end_reduced - 1)) return std::nullopt;
  return parallel < 0 ? Direction::kWholeRow : Direction::kAlong;
}

bool reduction_takes(const Nest& nest, const Load& load) {
  // The kernels reduce one axis. Where there are more, the load that keeps them apart goes.
  if (nest.end_reduced - nest.first_reduced > 1) {
    for (int axis = nest.first_reduced + 1; axis < nest.end_reduced; ++axis) {
      if (load.strides[axis - 1] != int64_t{load.strides[axis]} * nest.axes[axis]) return false;
    }
    return true;
  }
  if (direction_of(nest)) return true;
  const auto fits = [](const Load& each) { return fills_vectors(each.strides.back()); };
  return fits(load) && !std::ranges::all_of(nest.loads, fits);
}

// The loops that are not reduced, innermost first.
std::vector<Loop> parallel_loops(const Nest& nest, Instruction& instruction) {
  std::vector<Loop> parallel;
  int inside = 1;
  for (int axis = static_cast<int>(nest.axes.size()) - 1; axis >= 0; --axis) {
    Loop loop{.size = nest.axes[axis]};
    for (size_t i = 0; i < nest.loads.size(); ++i) loop.stride.in[i] = nest.loads[i].strides[axis];
    if (axis >= nest.first_reduced && axis < nest.end_reduced) {
      instruction.depth = loop;
    } else {
      loop.stride.out = std::exchange(inside, inside * loop.size);
      parallel.push_back(loop);
    }
  }
  return parallel;
}

void set_loops(const Nest& nest, Instruction& instruction) {
  std::vector<Loop> parallel = parallel_loops(nest, instruction);
  if (parallel.size() < 2) parallel.resize(2);
  instruction.columns = parallel[0];
  instruction.lines = parallel[1];
  instruction.outer.assign(parallel.begin() + 2, parallel.end());
  for (const Loop& loop : instruction.outer) instruction.planes *= loop.size;
}

void choose_reduction(Nest nest, Instruction& instruction) {
  const Direction direction = *direction_of(nest);
  const int axis = direction == Direction::kAcross ? last_parallel_axis(nest) : nest.first_reduced;
  if (nest.loads[0].strides[axis] == 0) {
    std::swap(nest.loads[0], nest.loads[1]);
    std::swap(instruction.in[0], instruction.in[1]);
  }
  Terms terms = nest.op == Op::kMax ? Terms::kMax : Terms::kSum;
  if (nest.loads.size() == 2) {
    terms = nest.loads[1].strides[axis] == 0 ? Terms::kSumScaledBySplat : Terms::kSumOfProducts;
  }
  instruction.kernel = reduction_kernel(terms, direction);
  set_loops(nest, instruction);
}

bool is_gathering_copy(const Nest& nest) {
  return nest.op == Op::kView && !fills_vectors(nest.loads[0].strides.back());
}

void choose_strided(const Nest& nest, Instruction& instruction) {
  unsigned splats = 0;
  for (unsigned i = 0; i < nest.loads.size(); ++i) {
    if (nest.loads[i].strides.back() == 0) splats |= 1U << i;
  }
  instruction.kernel =
      is_gathering_copy(nest) ? dense_kernel(Op::kCat) : strided_kernel(nest.op, splats);
  set_loops(nest, instruction);
  if (instruction.out.splat) instruction.columns.size = 1;
}

// The loops of indexing.h, for a value of `width` columns.
void set_index_loops(const Nest& nest, int width, Instruction& instruction) {
  instruction.planes = nest.along.outer(width);
  instruction.depth.size = nest.along.length;
  instruction.columns.size = nest.along.inner;
  instruction.lines.size = nest.loads[1].width / instruction.planes;
}

}  // namespace

bool takes_load(const Nest& nest, const Load& load, const Nest& from) {
  if (is_reduction(nest)) return reduction_takes(nest, load);
  if (from.level == ir::Level::kUniform && nest.width <= kShortRow) return false;
  return std::ranges::count(kStridedOps, nest.op) > 0 && fills_vectors(load.strides.back());
}

bool has_reduction_kernel(const Nest& nest) { return direction_of(nest).has_value(); }

bool is_dense(const Nest& nest) {
  return is_elementwise(nest.op) && nest.axes.size() == 1 &&
         std::ranges::all_of(nest.loads, [](const Load& load) { return load.strides[0] == 1; });
}

bool can_overwrite(const Nest& nest, const Load& load) {
  if (!is_elementwise(nest.op)) return false;
  if (nest.axes.size() > 1 && nest.axes.back() % kColumnAlignment != 0) return false;
  int inside = 1;
  for (auto axis = std::ssize(nest.axes) - 1; axis >= 0; inside *= nest.axes[axis--]) {
    if (load.strides[axis] != inside) return false;
  }
  return true;
}

int64_t written_width(const Nest& nest) {
  int line = nest.width;
  if (is_reduction(nest)) {
    if (direction_of(nest) == Direction::kAcross) line = nest.axes[last_parallel_axis(nest)];
  } else if (!nest.axes.empty() && !is_gathering_copy(nest)) {
    line = nest.axes.back();
  }
  return round_up(nest.width - line + round_up(line, kColumnAlignment), kColumnAlignment);
}

void choose_kernel(const Nest& nest, Instruction& instruction) {
  if (is_reduction(nest)) return choose_reduction(nest, instruction);
  if (!nest.axes.empty() && !is_dense(nest)) return choose_strided(nest, instruction);
  switch (nest.op) {
    case Op::kGather:
      set_index_loops(nest, nest.loads[0].width, instruction);
      break;
    case Op::kScatter:
    case Op::kCumulate:
      set_index_loops(nest, nest.width, instruction);
      break;
    case Op::kIota:
      break;
    default:
      if (!is_dense(nest)) return;
  }
  instruction.kernel = dense_kernel(nest.op);
}

}  // namespace tenter::cpu
