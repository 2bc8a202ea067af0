// An instruction, and the scratch matrices that it works on.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "cells/cpu/matrix.h"
#include "cells/ir/op.h"

namespace tenter::cpu {

// A scratch matrix, named for the rows that it has.
enum class Scope : uint8_t {
  kUniform,  // one
  kTile,     // a few, sized for the L1 cache: values that never leave a row-wise program
  kStep,     // one step's: values that never leave the loop
  kChunk,    // those of a chunk of steps, and of one step more
  kNext,     // kChunk, one step on: writing here sets the next state
};
inline constexpr size_t kScopes = 5;

struct Place {
  Scope scope = Scope::kUniform;
  // A broadcast that only dense element-wise kernels read may be stored as a single vector.
  bool splat = false;
  int64_t column = 0;

  Place shifted(int64_t columns) const { return {scope, splat, column + columns}; }
  bool operator==(const Place&) const = default;
};

// The row of each scratch matrix at which an instruction starts.
template <class T>
struct Frame {
  std::array<T*, kScopes> rows{};
  std::array<int64_t, kScopes> strides{};

  Matrix<T> operator[](Place place) const {
    const auto scope = static_cast<size_t>(place.scope);
    return {rows[scope] + place.column, strides[scope]};
  }
  void advance(Scope scope, int64_t count) {
    rows[static_cast<size_t>(scope)] += count * strides[static_cast<size_t>(scope)];
  }
  // Moves down all matrices that have a row for each row of the batch.
  Frame down(int64_t count) const {
    Frame moved = *this;
    for (const Scope scope : {Scope::kStep, Scope::kChunk, Scope::kNext}) {
      moved.advance(scope, count);
    }
    return moved;
  }
};

// Distances in columns, for the result and for each input.
struct Offsets {
  int out = 0;
  std::array<int, 3> in{};
};

struct Loop {
  int size = 1;
  Offsets stride;
};

// Row kernels are numbered. Each operation's own number is its dense kernel, but that of kCat is a
// copy with any strides, which writes no padding. The others follow.
using KernelId = uint16_t;

constexpr KernelId dense_kernel(ir::Op op) { return static_cast<KernelId>(op); }

// These cost so little that a pass to copy a broadcast would double their time.
inline constexpr std::array kStridedOps{ir::Op::kView,   ir::Op::kAdd,  ir::Op::kSub,
                                        ir::Op::kMul,    ir::Op::kDiv,  ir::Op::kMulAdd,
                                        ir::Op::kSubMul, ir::Op::kWhere};

// Bit i of `splats` says that input i has stride 0 along a line. The others have stride 1.
constexpr KernelId strided_kernel(ir::Op op, unsigned splats) {
  const auto position = std::ranges::find(kStridedOps, op) - kStridedOps.begin();
  return dense_kernel(ir::Op::kCount) + (8 * position) + splats;
}

// What a reduction takes from its inputs. The first has stride 1 along the vectors.
enum class Terms : uint8_t { kMax, kSum, kSumOfProducts, kSumScaledBySplat };
// Where its vectors lie.
enum class Direction : uint8_t {
  kWholeRow,  // along the reduced axis, which is the only one
  kAlong,     // along the reduced axis
  kAcross,    // along the result
};

constexpr KernelId reduction_kernel(Terms terms, Direction direction) {
  return dense_kernel(ir::Op::kCount) + (8 * kStridedOps.size()) +
         (4 * static_cast<size_t>(direction)) + static_cast<size_t>(terms);
}

// No kernel: a product, or what touches the caller's memory. The worker does these itself.
inline constexpr KernelId kNoKernel =
    reduction_kernel(Terms::kSumScaledBySplat, Direction::kAcross) + 1;

struct Instruction {
  ir::Op op{};
  bool reads_splat = false;
  KernelId kernel = kNoKernel;
  int width = 0;
  Place out;
  std::array<Place, 3> in;
  int inputs = 0;

  // A strided kernel runs `lines` of `columns` for each of the `planes` that the `outer` loops
  // give. `depth` is the axis of a reduction, kCumulate, kGather or kScatter.
  int planes = 1;
  Loop lines, columns, depth;
  std::vector<Loop> outer;  // The innermost first.

  int index = 0;
  int slot_column = 0;  // Where the instruction's columns begin in a slot.
  double literal = 0;

  Offsets start_of(int plane) const {
    Offsets start;
    for (auto loop = outer.begin(); plane > 0; plane /= loop++->size) {
      const int position = plane % loop->size;
      start.out += position * loop->stride.out;
      for (size_t i = 0; i < in.size(); ++i) start.in[i] += position * loop->stride.in[i];
    }
    return start;
  }
};

}  // namespace tenter::cpu
