#include "cells/cpu/worker.h"

namespace tenter::cpu {

using ir::Op;
using passes::Phase;

namespace {

int64_t tallest(const std::vector<ir::Weight>& weights) {
  return weights.empty() ? 0 : std::ranges::max(weights, {}, &ir::Weight::rows).rows;
}

template <class T>
Matrix<T> addend_of(const Instruction& product, const Frame<T>& frame) {
  return product.inputs == 2 ? frame[product.in[1]] : Matrix<T>();
}

// Of a source or sink.
Place scratch_side(const Instruction& instruction) {
  return is_sink(instruction.op) ? instruction.in[0] : instruction.out;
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
Worker<T>::Worker(const Program& program, const Tiling& tiling, const Weights<T>& weights,
                  const Arguments& arguments)
    : program_(program),
      tiling_(tiling),
      weights_(weights),
      arguments_(arguments),
      scratch_(scratch_size()),
      transposed_(tallest(program.weight_sums) * transposed_stride()),
      frame_{.strides = program.columns},
      pointers_(int64_t{program.pointers} * tiling.threads_per_stage) {
  // Kernels also compute on padding, where stray bits would often be slow denormals.
  if (!arguments.flush_denormals) std::fill_n(scratch_.data(), scratch_size(), T{0});
  T* next = scratch_.data();
  for (size_t scope = 0; scope < kScopes; ++scope) {
    frame_.rows[scope] = next;
    next += scratch_rows()[scope] * program.columns[scope];
  }
  frame_.strides[static_cast<size_t>(Scope::kUniform)] = 0;
  for (const ir::Weight& sum : program.weight_sums) {
    weight_sums_.emplace_back(sum, kManyRows).clear();
  }
  for (int thread = 0; thread < tiling.threads_per_stage; ++thread) {
    for (const SlotColumns& target : program.row_sums) row_sums_.emplace_back(target);
    for (const Table& table : program.tables) table_sums_.emplace_back(table);
  }
  run_stages(program_.stages(Phase::kSetup), frame_, 1);
}

template <class T>
void Worker<T>::run(std::span<const int64_t> rows) {
  for (int64_t first = 0; first < std::ssize(rows); first += tiling_.band_rows) {
    run_band(rows.subspan(first, std::min(tiling_.band_rows, std::ssize(rows) - first)));
  }
  if (!arguments_.lengths.empty()) clear_padding(rows);
}

template <class T>
void Worker<T>::deliver_sums(int threads) {
  for (const PackedWeight<T>& sum : weight_sums_) sum.add_to(arguments_.slots, threads);
  for (const RowSum<T>& sum : row_sums_) sum.add_to(kernels_, arguments_.slots);
  for (TableSum<T>& sum : table_sums_) sum.add_to(kernels_, arguments_.slots);
}

template <class T>
Matrix<T> Worker<T>::steps_of(int slot, int first_column, int64_t row) const {
  const loops::Strided& view = arguments_.slots[slot];
  return {matrix_in<T>(view).at(row, first_column).data, view.step, view.column};
}

template <class T>
Matrix<T> Worker<T>::chunk_of(int slot, int first_column, int64_t row) const {
  const int64_t skipped = arguments_.padding_first ? arguments_.steps - length(row) : 0;
  return steps_of(slot, first_column, row).at(skipped + chunk_.first_step);
}

template <class T>
void Worker<T>::load_states(std::span<const int64_t> rows) {
  for (const auto& [place, first, last] : program_.states) {
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      kernels_.copy(frame_[place].at(i), steps_of(first.slot, first.first, rows[i]), 1,
                    first.width);
    }
  }
  chunk_ = {.rows = rows};
  is_aimed_ = false;
  run_stages(program_.per_band, frame_, std::ssize(rows));
}

template <class T>
void Worker<T>::store_state_of(int64_t position) {
  for (const auto& [place, first, last] : program_.states) {
    kernels_.copy(steps_of(last.slot, last.first, chunk_.rows[position]),
                  frame_[place].at(position), 1, last.width);
  }
}

template <class T>
void Worker<T>::store_states() {
  for (int64_t position = 0; position < std::ssize(chunk_.rows); ++position)
    store_state_of(position);
}

template <class T>
bool Worker<T>::needs_no_chunks() const {
  const auto is_in_chunk = [](const Base& base) {
    return base.has_steps() && base.kind != Base::Kind::kSlot;
  };
  const auto lies_in_chunk = [](const Place& place) {
    return place.scope == Scope::kChunk || place.scope == Scope::kNext;
  };
  const auto needs_none = [&](const Stage& stage) {
    if (stage.entry != nullptr)
      return !stage.sums_rows && std::ranges::none_of(stage.bases, is_in_chunk);
    const Instruction& first = stage.instructions[0];
    return first.op == Op::kProduct && weights_.strips(first.index).multiply_row != nullptr &&
           !lies_in_chunk(first.out) && std::ranges::none_of(first.in, lies_in_chunk);
  };
  return arguments_.batch == 1 && std::ranges::all_of(program_.stages(Phase::kLoop), needs_none) &&
         program_.stages(Phase::kBefore).empty() && program_.stages(Phase::kAfter).empty();
}

template <class T>
[[gnu::always_inline]] inline void Worker<T>::run_without_chunks() {
  const std::vector<Stage>& loop = program_.stages(Phase::kLoop);
  for (const Stage& stage : loop) {
    for (int pointer = stage.first_pointer; const auto [kind, index] : stage.bases) {
      if (kind == Base::Kind::kSlot) {
        const loops::Strided& slot = arguments_.slots[index];
        pointers_[pointer] = {slot.data, 0, slot.step * int64_t{sizeof(T)}};
      }
      ++pointer;
    }
  }
  if (loop.size() == 1 && loop[0].entry != nullptr)
    return loop[0].entry(&pointers_[loop[0].first_pointer], 1, arguments_.steps);
  for (int64_t step = 0; step < arguments_.steps; ++step, backwards_ = !backwards_) {
    for (const Stage& stage : loop) {
      stage.entry != nullptr ? stage.entry(&pointers_[stage.first_pointer], 1, 1)
                             : multiply_row(stage.instructions[0], frame_);
    }
  }
}

template <class T>
void Worker<T>::run_more_steps() {
  // A block of one sample takes little longer than the general way to its stages would.
  if (is_aimed_ && needs_no_chunks_) return run_without_chunks();
  for (chunk_.first_step = 0; chunk_.first_step < arguments_.steps;
       chunk_.first_step += chunk_.steps) {
    chunk_.steps = std::min(tiling_.chunk_steps, arguments_.steps - chunk_.first_step);
    run_chunk();
    is_aimed_ = true;
  }
}

// Every row starts at its own first step, so those that go on are always the first of the band.
template <class T>
void Worker<T>::run_band(std::span<const int64_t> rows) {
  load_states(rows);
  for (int64_t step = 0;; step += chunk_.steps) {
    for (; !rows.empty() && length(rows.back()) == step; rows = rows.first(rows.size() - 1))
      store_state_of(std::ssize(rows) - 1);
    if (rows.empty()) return;
    const int64_t room = tiling_.chunk_steps * tiling_.band_rows / std::ssize(rows);
    chunk_ = {step, std::min(room, length(rows.back()) - step), rows};
    run_chunk();
  }
}

template <class T>
void Worker<T>::run_chunk() {
  const int64_t rows = std::ssize(chunk_.rows);
  frame_.rows[static_cast<size_t>(Scope::kNext)] = frame_[{Scope::kChunk}].at(rows).data;
  if (!program_.stages(Phase::kBefore).empty())
    run_stages(program_.stages(Phase::kBefore), frame_, chunk_.steps * rows);
  const std::vector<Stage>& loop = program_.stages(Phase::kLoop);
  if (loop.size() == 1 && loop[0].entry != nullptr) {
    run_compiled(loop[0], chunk_.steps);
  } else {
    Frame<T> frame = frame_;
    for (step_ = 0; step_ < chunk_.steps; ++step_) {
      run_stages(loop, frame, rows);
      backwards_ = !backwards_;
      frame.advance(Scope::kChunk, rows);
      frame.advance(Scope::kNext, rows);
    }
    step_ = 0;
  }
  if (!program_.stages(Phase::kAfter).empty())
    run_stages(program_.stages(Phase::kAfter), frame_, chunk_.steps * rows);
  for (const auto& [place, first, last] : program_.states) {
    if (place.scope != Scope::kChunk) continue;
    kernels_.copy(frame_[place], frame_[place].at(chunk_.steps * rows), rows, first.width);
  }
}

template <class T>
void Worker<T>::clear_padding(std::span<const int64_t> rows) {
  T zero = 0;
  for (const SlotColumns& store : program_.stores) {
    for (const int64_t row : rows) {
      const Matrix<T> padding =
          steps_of(store.slot, store.first, row).at(arguments_.padding_first ? 0 : length(row));
      kernels_.copy(padding, {&zero, 0, 0}, arguments_.steps - length(row), store.width);
    }
  }
}

template <class T>
void Worker<T>::run_stages(const std::vector<Stage>& stages, const Frame<T>& frame, int64_t rows) {
  for (const Stage& stage : stages) {
    if (stage.entry != nullptr) {
      run_compiled(stage, rows == std::ssize(chunk_.rows) ? 1 : chunk_.steps);
    } else if (stage.only_kernels && rows <= tiling_.tile_rows) {
      for (const Instruction& instruction : stage.instructions) {
        kernels_.row_wise[instruction.kernel](instruction, frame, rows);
      }
    } else if (stage.row_wise) {
      run_row_wise(stage, frame, rows);
    } else if (const Instruction& product = stage.instructions[0]; product.op == Op::kProduct) {
      if (rows == 1 && weights_.strips(product.index).multiply_row != nullptr) {
        multiply_row(product, frame);
      } else {
        multiply(product, frame, rows);
      }
    } else {
      run_single(stage.instructions[0], frame, rows);
    }
  }
}

template <class T>
inline void Worker<T>::run_compiled(const Stage& stage, int64_t steps) {
  const int64_t rows = std::ssize(chunk_.rows);
  if (rows == 1) return call(stage, {0, 1, 0}, steps);
  share(tiling_.threads_per_stage, rows, steps * rows * stage.work * kWorkPerElement,
        [&](int thread, int64_t begin, int64_t end) {
          // Rows that are sorted by their lengths lie unevenly in the slots.
          const int64_t together = arguments_.lengths.empty() ? end - begin : 1;
          for (int64_t row = begin; row < end; row += together)
            call(stage, {row, together, thread}, steps);
        });
}

template <class T>
[[gnu::always_inline]] inline void Worker<T>::call(const Stage& stage, Tile tile, int64_t steps) {
  Pointer* pointers = &pointers_[(tile.thread * program_.pointers) + stage.first_pointer];
  // The last step left them right for this one, if it had the same rows.
  if (step_ == 0 || tile.rows < std::ssize(chunk_.rows)) aim(stage, tile, pointers);
  stage.sums_rows ? call_and_sum(stage, tile, steps, pointers)
                  : stage.entry(pointers, tile.rows, steps);
}

template <class T>
void Worker<T>::call_and_sum(const Stage& stage, Tile tile, int64_t steps, Pointer* pointers) {
  for (const int64_t most = divide_up(RowSum<T>::kRecentTerms, tile.rows); steps > 0;
       steps -= most) {
    stage.entry(pointers, tile.rows, std::min(steps, most));
    for (const auto [kind, index] : stage.bases) {
      if (kind != Base::Kind::kRowSum) continue;
      row_sums_[(tile.thread * program_.row_sums.size()) + index].count_terms(
          kernels_, tile.rows * std::min(steps, most));
    }
  }
}

template <class T>
void Worker<T>::aim(const Stage& stage, Tile tile, Pointer* pointers) const {
  constexpr int64_t kBytes = sizeof(T);
  const auto at = [&](T* first, int64_t row, int64_t step) -> Pointer {
    return {first + (step_ * step), row * kBytes, (step - (tile.rows * row)) * kBytes};
  };
  for (const Base& base : stage.bases) {
    const auto [kind, index] = base;
    if (is_aimed_ && !base.has_steps()) {
      ++pointers;
    } else if (kind == Base::Kind::kSlot) {
      const Matrix<T> steps = chunk_of(index, 0, chunk_.rows[tile.first_row]);
      *pointers++ = at(steps.data, arguments_.slots[index].row, steps.row);
    } else if (kind == Base::Kind::kWeight) {
      *pointers++ = {weights_.strips(index).data};
    } else if (kind == Base::Kind::kRowSum) {
      *pointers++ = {row_sums_[(tile.thread * program_.row_sums.size()) + index].recent()};
    } else {
      const auto scope = static_cast<Scope>(index);
      const int64_t row = scope == Scope::kTile ? tile.thread * tiling_.tile_rows : tile.first_row;
      const Matrix<T> rows = frame_[{scope}].at(row);
      *pointers++ =
          at(rows.data, rows.row, base.has_steps() ? rows.row * std::ssize(chunk_.rows) : 0);
    }
  }
}

template <class T>
void Worker<T>::run_row_wise(const Stage& stage, const Frame<T>& frame, int64_t rows) {
  share(tiling_.threads_per_stage, rows, rows * stage.work * kWorkPerElement,
        [&](int thread, int64_t begin, int64_t end) {
          for (int64_t row = begin; row < end; row += tiling_.tile_rows) {
            const Tile tile{row, std::min(tiling_.tile_rows, end - row), thread};
            Frame<T> own = frame.down(row);
            own.advance(Scope::kTile, thread * tiling_.tile_rows);
            for (const Instruction& instruction : stage.instructions) {
              if (instruction.kernel == kNoKernel) {
                access_slot(instruction, own, tile);
              } else {
                kernels_.row_wise[instruction.kernel](instruction, own, tile.rows);
              }
            }
          }
        });
}

template <class T>
void Worker<T>::run_single(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
  switch (instruction.op) {
    case Op::kAddOuter:
      return add_outer(instruction, frame, rows);
    case Op::kAddOverRows:
    case Op::kAddAtIndex:
      return access_slot(instruction, frame, {0, rows, 0});
    case Op::kScalar:
      *frame[instruction.out].data = static_cast<T>(arguments_.scalars[instruction.index]);
      return;
    case Op::kLiteral:
      *frame[instruction.out].data = static_cast<T>(instruction.literal);
      return;
    case Op::kVector:
      return transfer(instruction, matrix_in<T>(arguments_.slots[instruction.index]),
                      frame[instruction.out], 1);
    default:
      return transfer_chunk(instruction, frame[scratch_side(instruction)]);
  }
}

template <class T>
void Worker<T>::access_slot(const Instruction& instruction, const Frame<T>& frame, Tile tile) {
  switch (instruction.op) {
    case Op::kAddOverRows:
      return row_sums_[(tile.thread * program_.row_sums.size()) + instruction.index].add(
          kernels_, frame[instruction.in[0]], tile.rows);
    case Op::kAddAtIndex:
      return table_sums_[(tile.thread * program_.tables.size()) + instruction.index].add(
          kernels_, frame[instruction.in[0]], frame[instruction.in[1]], tile.rows,
          instruction.width);
    case Op::kGather: {
      Matrix<T> table =
          matrix_in<T>(arguments_.slots[instruction.index]).at(0, instruction.slot_column);
      table.row = 0;
      return gather(instruction, table, frame, tile.rows);
    }
    default:
      for (int64_t i = 0; i < tile.rows; ++i) {
        const int64_t step = step_ + ((tile.first_row + i) / std::ssize(chunk_.rows));
        const int64_t row = (tile.first_row + i) % std::ssize(chunk_.rows);
        transfer(instruction, chunk_of(instruction, chunk_.rows[row]).at(step),
                 frame[scratch_side(instruction)].at(i), 1);
      }
  }
}

template <class T>
inline void Worker<T>::multiply_row(const Instruction& product, const Frame<T>& frame) {
  const Strips<T>& strips = weights_.strips(product.index);
  strips.multiply_row(strips, frame[product.in[0]].data, addend_of(product, frame).data,
                      frame[product.out].data, backwards_);
}

template <class T>
void Worker<T>::multiply(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
  weights_.multiply(instruction.index, {.a = frame[instruction.in[0]],
                                        .addend = addend_of(instruction, frame),
                                        .out = frame[instruction.out],
                                        .rows = rows,
                                        .backwards = backwards_});
}

template <class T>
void Worker<T>::add_outer(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
  const PackedWeight<T>& sum = weight_sums_[instruction.index];
  // Read in place, the left operand would give a tile only a few numbers of each cache line.
  const Matrix<T> left{transposed_.data(), transposed_stride()};
  kernels_.copy(left, frame[instruction.in[0]].transposed(), sum.strips().rows, rows);
  share(tiling_.threads_per_stage, sum.strips().count, rows * sum.size(),
        [&](int /*part*/, int64_t begin, int64_t end) {
          for (int64_t strip = begin; strip < end; ++strip) {
            kernels_.add_outer(sum.strips(), strip, left, frame[instruction.in[1]], rows);
          }
        });
}

// Copies from a source's slot, or to a sink's.
template <class T>
void Worker<T>::transfer(const Instruction& instruction, Matrix<T> slot, Matrix<T> scratch,
                         int64_t rows) {
  if (instruction.op == Op::kAddOverSteps) {
    kernels_.add(slot, scratch, rows, instruction.width);
  } else if (instruction.op == Op::kStore) {
    kernels_.copy(slot, scratch, rows, instruction.width);
  } else {
    kernels_.copy(scratch, slot, rows, instruction.width);
  }
}

template <class T>
void Worker<T>::transfer_chunk(const Instruction& instruction, Matrix<T> scratch) {
  const loops::Strided& slot = arguments_.slots[instruction.index];
  const int64_t rows = std::ssize(chunk_.rows);
  const int64_t work = chunk_.steps * rows * instruction.width * kWorkPerElement;
  share(tiling_.threads_per_stage, rows, work, [&](int /*part*/, int64_t begin, int64_t end) {
    if (arguments_.lengths.empty() && rows > 1) {
      for (int64_t step = 0; step < chunk_.steps; ++step) {
        transfer(instruction,
                 matrix_in<T>(slot, chunk_.first_step + step)
                     .at(chunk_.rows[begin], instruction.slot_column),
                 scratch.at((step * rows) + begin), end - begin);
      }
      return;
    }
    for (int64_t i = begin; i < end; ++i) {
      transfer(instruction, chunk_of(instruction, chunk_.rows[i]),
               {scratch.at(i).data, rows * scratch.row}, chunk_.steps);
    }
  });
}

template class Worker<float>;
template class Worker<double>;

}  // namespace tenter::cpu
