#include "cells/cpu/jit/routine_builder.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tenter::cpu::jit {
namespace {

// In operations. A loop's body is long enough to overlap several chains, and all of a step should
// stay in the processor's cache of decoded instructions, which holds some thousands.
constexpr int kBodyOperations = 400;
constexpr int kUnrolledOperations = 640;
constexpr int kBlockOperations = 4000;
constexpr int kMostVectorsInBody = 32;
constexpr int kMostUnrolledVectors = 16;

}  // namespace

int Site::column_of(int iteration) const {
  if (axes.empty()) return offset + iteration;
  int column = offset;
  for (size_t axis = axes.size() - 1; axis > 0; iteration /= axes[axis--])
    column += iteration % axes[axis] * strides[axis];
  return column + (iteration * strides[0]);
}

void RoutineBuilder::begin_sweep(int number) {
  sweep_ = number;
  if (block_.size() > kBlockOperations) begin_block();
}

void RoutineBuilder::begin_block(std::vector<int> trips) {
  Block done =
      std::exchange(block_, BlockBuilder(block_.target(), std::move(trips))).finish(sweep_);
  if (!done.order.empty()) routine_.blocks.push_back(std::move(done));
}

int RoutineBuilder::body_size(const SweepShape& shape) const {
  const int64_t vectors = ir::divide_up(shape.iterations, lanes_);
  if (vectors == 1 ||
      (vectors <= kMostUnrolledVectors && vectors * shape.operations <= kUnrolledOperations)) {
    return shape.iterations;
  }
  // Each cut must be a whole number of bodies, or the other way round. Without cuts, what is left
  // over follows the loop.
  const auto fits = [&](int size) {
    const auto is_nested = [&](int cut) { return cut % size == 0 || size % cut == 0; };
    return std::ranges::all_of(shape.cuts, is_nested) &&
           (shape.cuts.empty() ? size <= shape.iterations : shape.iterations % size == 0);
  };
  int size = std::clamp(kBodyOperations / shape.operations, 1, kMostVectorsInBody) * lanes_;
  if (shape.cuts.empty()) size = static_cast<int>(std::bit_floor(static_cast<unsigned>(size)));
  while (!fits(size)) size -= lanes_;
  return size;
}

void RoutineBuilder::sweep(const SweepShape& shape, Body body) {
  const int size = body_size(shape);
  const int looped = shape.iterations / size * size;
  if (looped == size) return body(0, shape.iterations);

  loop_steps_ = {size};
  for (const int cut : shape.cuts) {
    if (cut > size && cut < looped) loop_steps_.push_back(cut);
  }
  std::vector<int> trips(loop_steps_.size());
  for (size_t i = 0; i < loop_steps_.size(); ++i)
    trips[i] = (i + 1 < loop_steps_.size() ? loop_steps_[i + 1] : looped) / loop_steps_[i];
  begin_block(std::move(trips));
  body(0, size);
  loop_steps_.clear();
  begin_block();
  if (looped < shape.iterations) body(looped, shape.iterations);
}

Address RoutineBuilder::address(const Site& site, int iteration) {
  std::vector<Base>& bases = routine_.bases;
  Cursor cursor{static_cast<int>(std::ranges::find(bases, site.base) - bases.begin())};
  if (cursor.base == std::ssize(bases)) bases.push_back(site.base);
  for (const int step : loop_steps_) cursor.strides.push_back(site.column_of(step) - site.offset);
  return {block_.cursor(cursor), site.column_of(iteration)};
}

Value RoutineBuilder::load(const Site& site, int iteration, int count) {
  if (site.is_splat() || count == 1) return block_.broadcast(address(site, iteration));
  return block_.load(address(site, iteration), count, site.base.kind != Base::Kind::kSlot);
}

void RoutineBuilder::store(const Site& site, int iteration, int count, Value value, bool exact) {
  const bool is_padded = !exact && site.base.kind != Base::Kind::kSlot;
  block_.store(address(site, iteration), value, is_padded ? lanes_ : count, site.last_reader);
}

Routine RoutineBuilder::finish() && {
  sweep_ = kForever;
  begin_block();
  return std::move(routine_);
}

}  // namespace tenter::cpu::jit
