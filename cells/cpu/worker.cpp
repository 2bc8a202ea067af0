#include "cells/cpu/worker.h"

namespace tenter::cpu {

using ir::Op;
using passes::Phase;

namespace {

int64_t tallest(const std::vector<ir::Weight>& weights) {
  return weights.empty() ? 0 : std::ranges::max(weights, {}, &ir::Weight::rows).rows;
}

}  // namespace

template <class T>
std::array<int64_t, kScopes> Worker<T>::scratch_rows() const {
  return {1, tiling_.tile_rows * tiling_.threads_per_stage, tiling_.band_rows,
          tiling_.band_rows * (tiling_.chunk_steps + 1), 0};
}

template <class T>
int64_t Worker<T>::scratch_size() const {
  int64_t size = kColumnAlignment;  // The last vector of an unaligned slice reads past its row.
  for (size_t scope = 0; scope < kScopes; ++scope) {
    size += scratch_rows()[scope] * program_.columns[scope];
  }
  return size;
}

template <class T>
Worker<T>::Worker(const Program& program, const Tiling& tiling,
                  const std::vector<PackedWeight<T>>& weights, const Arguments& arguments)
    : program_(program),
      tiling_(tiling),
      weights_(weights),
      arguments_(arguments),
      scratch_(scratch_size()),
      turned_(tallest(program.sums) * turned_stride()),
      frame_{.strides = program.columns} {
  // Kernels also compute on padding, where stray bits would often be slow denormals.
  if (!arguments.flush_denormals) std::fill_n(scratch_.data(), scratch_size(), T{0});
  T* next = scratch_.data();
  for (size_t scope = 0; scope < kScopes; ++scope) {
    frame_.rows[scope] = next;
    next += scratch_rows()[scope] * program.columns[scope];
  }
  frame_.strides[static_cast<size_t>(Scope::kUniform)] = 0;
  for (const ir::Weight& sum : program.sums) {
    sums_.emplace_back(sum, kManyRows).clear();
  }
  run_phase(Phase::kSetup, frame_, 1);
}

template <class T>
void Worker<T>::run(std::span<const int64_t> rows) {
  for (int64_t first = 0; first < std::ssize(rows); first += tiling_.band_rows) {
    run_band(rows.subspan(first, std::min(tiling_.band_rows, std::ssize(rows) - first)));
  }
  if (!arguments_.lengths.empty()) clear_padding(rows);
}

template <class T>
Matrix<T> Worker<T>::steps_of(int slot, int64_t row) const {
  const loops::Strided& view = arguments_.slots[slot];
  return {matrix_in<T>(view).at(row).data, view.step, view.column};
}

// Every row starts at its own first step, so those that go on are always the first of the band.
template <class T>
void Worker<T>::run_band(std::span<const int64_t> rows) {
  const auto scratch = [&](const StateColumns& state, int64_t row) {
    return frame_[{.scope = Scope::kChunk, .column = state.column}].at(row);
  };
  for (const StateColumns& state : program_.states) {
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      kernels_.copy(scratch(state, i), steps_of(state.first_slot, rows[i]), 1, state.width);
    }
  }
  for (int64_t step = 0;; step += chunk_.steps) {
    for (; !rows.empty() && length(rows.back()) == step; rows = rows.first(rows.size() - 1)) {
      for (const StateColumns& state : program_.states) {
        kernels_.copy(steps_of(state.last_slot, rows.back()), scratch(state, std::ssize(rows) - 1),
                      1, state.width);
      }
    }
    if (rows.empty()) return;
    const int64_t room = tiling_.chunk_steps * tiling_.band_rows / std::ssize(rows);
    chunk_ = {step, std::min(room, length(rows.back()) - step), rows};
    run_chunk();
    for (const StateColumns& state : program_.states) {
      kernels_.copy(scratch(state, 0), scratch(state, chunk_.steps * std::ssize(rows)),
                    std::ssize(rows), state.width);
    }
  }
}

template <class T>
void Worker<T>::run_chunk() {
  const int64_t rows = std::ssize(chunk_.rows);
  frame_.rows[static_cast<size_t>(Scope::kNext)] = frame_[{Scope::kChunk}].at(rows).data;
  run_phase(Phase::kBefore, frame_, chunk_.steps * rows);
  Frame<T> frame = frame_;
  for (int64_t i = 0; i < chunk_.steps; ++i) {
    run_phase(Phase::kLoop, frame, rows);
    backwards_ = !backwards_;
    frame.advance(Scope::kChunk, rows);
    frame.advance(Scope::kNext, rows);
  }
  run_phase(Phase::kAfter, frame_, chunk_.steps * rows);
}

template <class T>
void Worker<T>::clear_padding(std::span<const int64_t> rows) {
  T zero = 0;
  for (const Stage& stage : program_.stages(Phase::kAfter)) {
    const Instruction& store = stage.instructions[0];
    if (store.op != Op::kStore) continue;
    for (const int64_t row : rows) {
      const Matrix<T> padding =
          steps_of(store.index, row).at(arguments_.padding_first ? 0 : length(row));
      kernels_.copy(padding, {&zero, 0, 0}, arguments_.steps - length(row), store.width);
    }
  }
}

template <class T>
void Worker<T>::run_phase(Phase phase, const Frame<T>& frame, int64_t rows) {
  for (const Stage& stage : program_.stages(phase)) {
    if (stage.row_wise) {
      run_row_wise(stage, frame, rows);
    } else {
      run_single(stage.instructions[0], frame, rows);
    }
  }
}

template <class T>
void Worker<T>::run_row_wise(const Stage& stage, const Frame<T>& frame, int64_t rows) {
  const auto run_tile = [&](const Frame<T>& tile, int64_t count) {
    for (const Instruction& instruction : stage.instructions) {
      kernels_.row_wise[static_cast<size_t>(instruction.op)](instruction, tile, count);
    }
  };
  if (rows <= tiling_.tile_rows) return run_tile(frame, rows);

  int64_t work = 0;
  for (const Instruction& instruction : stage.instructions) work += instruction.width;
  share(tiling_.threads_per_stage, rows, rows * work * kWorkPerElement,
        [&](int part, int64_t begin, int64_t end) {
          for (int64_t row = begin; row < end; row += tiling_.tile_rows) {
            Frame<T> tile = frame.down(row);
            tile.advance(Scope::kTile, part * tiling_.tile_rows);
            run_tile(tile, std::min(tiling_.tile_rows, end - row));
          }
        });
}

template <class T>
void Worker<T>::run_single(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
  switch (instruction.op) {
    case Op::kProduct:
      return multiply(instruction, frame, rows);
    case Op::kAddOuter:
      return add_outer(instruction, frame, rows);
    case Op::kAddOverRows:
      // With one row, the strips are that row.
      return kernels_.add_rows(frame[instruction.in[0]], rows, instruction.width,
                               sums_[instruction.index].strips().data);
    case Op::kAddOverSteps:
    case Op::kStore:
      return transfer(instruction, frame[instruction.in[0]]);
    case Op::kScalar:
      *frame[instruction.out].data = static_cast<T>(arguments_.scalars[instruction.index]);
      return;
    case Op::kLiteral:
      *frame[instruction.out].data = static_cast<T>(instruction.literal);
      return;
    default:
      return transfer(instruction, frame[instruction.out]);
  }
}

template <class T>
void Worker<T>::multiply(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
  const PackedWeight<T>& weight = weights_[instruction.index];
  share(tiling_.threads_per_stage, weight.strips().count, rows * weight.size(),
        [&](int /*part*/, int64_t begin, int64_t end) {
          kernels_.multiply(
              {.weight = &weight.strips(),
               .first_strip = begin,
               .end_strip = end,
               .a = frame[instruction.in[0]],
               .addend = instruction.inputs == 2 ? frame[instruction.in[1]] : Matrix<T>(),
               .out = frame[instruction.out],
               .rows = rows,
               .backwards = backwards_,
               .fetch_ahead = !tiling_.weights_cached});
        });
}

template <class T>
void Worker<T>::add_outer(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
  const PackedWeight<T>& sum = sums_[instruction.index];
  // Read in place, the left operand would give a tile only a few numbers of each cache line.
  const Matrix<T> left{turned_.data(), turned_stride()};
  kernels_.copy(left, frame[instruction.in[0]].transposed(), sum.strips().rows, rows);
  share(tiling_.threads_per_stage, sum.strips().count, rows * sum.size(),
        [&](int /*part*/, int64_t begin, int64_t end) {
          for (int64_t strip = begin; strip < end; ++strip) {
            kernels_.add_outer(sum.strips(), strip, left, frame[instruction.in[1]], rows);
          }
        });
}

// Copies the chunk from a source's slot, or to a sink's.
template <class T>
void Worker<T>::transfer(const Instruction& instruction, Matrix<T> scratch) {
  const loops::Strided& slot = arguments_.slots[instruction.index];
  const auto write = instruction.op == Op::kAddOverSteps ? kernels_.add : kernels_.copy;
  const auto copy = [&](Matrix<T> outside, Matrix<T> inside, int64_t rows) {
    if (is_sink(instruction.op)) {
      write(outside, inside, rows, instruction.width);
    } else {
      write(inside, outside, rows, instruction.width);
    }
  };
  if (instruction.op == Op::kVector) return copy(matrix_in<T>(slot), scratch, 1);

  const int64_t rows = std::ssize(chunk_.rows);
  const int64_t work = chunk_.steps * rows * instruction.width * kWorkPerElement;
  share(tiling_.threads_per_stage, rows, work, [&](int /*part*/, int64_t begin, int64_t end) {
    if (arguments_.lengths.empty() && rows > 1) {
      for (int64_t step = 0; step < chunk_.steps; ++step) {
        copy(matrix_in<T>(slot, chunk_.first_step + step).at(chunk_.rows[begin]),
             scratch.at((step * rows) + begin), end - begin);
      }
      return;
    }
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = chunk_.rows[i];
      const int64_t skipped = arguments_.padding_first ? arguments_.steps - length(row) : 0;
      copy(steps_of(instruction.index, row).at(skipped + chunk_.first_step),
           {scratch.at(i).data, rows * scratch.row}, chunk_.steps);
    }
  });
}

template class Worker<float>;
template class Worker<double>;

}  // namespace tenter::cpu
