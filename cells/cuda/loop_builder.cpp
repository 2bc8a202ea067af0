#include "cells/cuda/loop_builder.h"

#include <string>

#include "cells/cuda/cuts.h"

namespace tenter::cuda {

using ir::Op;
using loops::Nest;
using loops::NestId;

LoopBuilder::LoopBuilder(std::span<const Nest> nests, int width, int& budget)
    : nests_(nests),
      width_(width),
      budget_(budget),
      counter_(positions_.add({Position::Kind::kCounter, width})) {}

// NOLINTBEGIN(misc-no-recursion): no deeper than a pass has operations, which lower() limits.
int LoopBuilder::value(NestId id, const Column& column) {
  const std::pair key(id, column);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  const int number = build(id, column);
  known_.emplace(key, number);
  return number;
}

int LoopBuilder::read(const Nest& nest, size_t load, const Column& turn) {
  return value(nest.loads[load].from, positions_.through(map_of(nest, nest.loads[load]), turn));
}

Column LoopBuilder::place(const Nest& nest, const Column& column) {
  const int index = read(nest, 1, column);
  return positions_.add(
      {.kind = Position::Kind::kIndex, .size = nest.along.length, .value = index});
}

int LoopBuilder::build(NestId id, const Column& column) {
  const Nest& nest = nests_[id];
  if (nest.op == Op::kView) return read(nest, 0, column);
  if (nest.op == Op::kCat) return read_piece(nest, column);
  if (nest.op == Op::kGather) return read_picked(nest, column);

  Value built{.op = nest.op,
              .index = is_reduction(nest.op) ? id : nest.index,
              .literal = nest.literal,
              .column = column};
  if (is_elementwise(nest.op)) {
    for (size_t i = 0; i < nest.loads.size(); ++i) built.inputs.push_back(read(nest, i, column));
  }
  if (--budget_ < 0) {
    throw TooLarge("a kernel would compute more than " + std::to_string(kMaxValues) + " values");
  }
  values_.push_back(std::move(built));
  return static_cast<int>(values_.size()) - 1;
}

int LoopBuilder::read_piece(const Nest& cat, Column column) {
  size_t piece = 0;
  while (column.first >= cat.loads[piece].width) column.first -= cat.loads[piece++].width;
  return read(cat, piece, column);
}

int LoopBuilder::read_picked(const Nest& gather, const Column& column) {
  const auto [length, inner] = gather.along;
  const int outer = gather.along.outer(gather.loads[0].width);
  const Column picked = place(gather, positions_.digit(column, inner, gather.loads[1].width));
  const Column line = positions_.digit(column, gather.width / outer, outer);
  return read(gather, 0, (line * length + picked) * inner + positions_.digit(column, 1, inner));
}
// NOLINTEND(misc-no-recursion)

ColumnLoop LoopBuilder::finish(ColumnLoop loop) && {
  loop.width = width_;
  loop.positions = positions_.all();
  loop.values = std::move(values_);
  return loop;
}

}  // namespace tenter::cuda
