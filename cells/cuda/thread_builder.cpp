#include "cells/cuda/thread_builder.h"

#include <algorithm>

#include "cells/cuda/cuts.h"

namespace tenter::cuda {
namespace {

using ir::Op;
using loops::Nest;
using loops::NestId;
using Kind = Tiling::Digit::Kind;

// The gates of a unit.
constexpr int kMaxPieces = 8;
// Of one value, in one thread.
constexpr int kMaxColumns = 64;
constexpr int kMaxThreadValues = 1500;
// As a float.
constexpr int kMaxExactColumn = 1 << 24;

// Each of `columns`, moved on by 0 to count - 1 strides.
std::vector<Column> repeat(const std::vector<Column>& columns, int count, int stride) {
  if (std::ssize(columns) * count > kMaxColumns) throw NeedsStages();
  std::vector<Column> all;
  for (int i = 0; i < count; ++i) {
    for (const Column& column : columns) all.push_back(column + (i * stride));
  }
  return all;
}

}  // namespace

ThreadBuilder::ThreadBuilder(const StepWork& step, int units, SumOrders& orders)
    : step_(step),
      orders_(orders),
      units_(units),
      counter_(positions_.add({Position::Kind::kCounter, units})),
      program_{.threads = units} {}

ThreadBuilder::ThreadBuilder(const StepWork& step, int width, const Tiling& tiling,
                             SumOrders& orders)
    : step_(step),
      orders_(orders),
      width_(width),
      tiling_(tiling),
      digits_(tiling.digits.size()),
      strides_(tiling.digits.size()),
      program_{.threads = 1} {
  for (const Kind kind : {Kind::kLane, Kind::kRest}) {
    for (size_t i = 0; i < digits_.size(); ++i) {
      if (tiling.digits[i].kind != kind) continue;
      strides_[i] = program_.threads;
      program_.threads *= tiling.digits[i].size;
    }
  }
  counter_ = positions_.add({Position::Kind::kCounter, program_.threads});
  for (size_t i = 0; i < digits_.size(); ++i) {
    if (strides_[i] > 0)
      digits_[i] = positions_.digit(counter_, strides_[i], tiling.digits[i].size);
  }
}

OwnedColumns ThreadBuilder::unit_columns(int width) const {
  if (width == 1) return {{Column{}}, counter_};
  if (width % units_ != 0 || width / units_ > kMaxPieces) throw NeedsStages();
  return {repeat({counter_}, width / units_, units_)};
}

OwnedColumns ThreadBuilder::tiled_columns(ir::Along reduced) const {
  OwnedColumns owned{{Column{}}};
  for (size_t i = 0; i < digits_.size(); ++i) {
    const Tiling::Digit& digit = tiling_.digits[i];
    const int unit = digit.unit < reduced.inner ? digit.unit : digit.unit / reduced.length;
    if (digit.is_in(reduced)) {
      owned.copy = owned.copy + digits_[i];
    } else if (digit.kind == Kind::kRegister) {
      owned.columns = repeat(owned.columns, digit.size, unit);
    } else {
      for (Column& column : owned.columns) column = column + digits_[i] * unit;
    }
  }
  return owned;
}

int ThreadBuilder::add(Value value) {
  if (std::ssize(program_.values) == kMaxThreadValues) throw NeedsStages();
  program_.values.push_back(std::move(value));
  return static_cast<int>(program_.values.size()) - 1;
}

int ThreadBuilder::state(int number, const Column& column) {
  const auto [found, is_new] = states_.try_emplace({number, column});
  if (is_new) found->second = add({.op = Op::kState, .index = number, .column = column});
  return found->second;
}

// NOLINTBEGIN(misc-no-recursion): no deeper than a pass has operations, which lower() limits.
int ThreadBuilder::value(NestId id, const Column& column) {
  const std::pair key(id, column);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  const int number = build(id, column);
  known_.emplace(key, number);
  return number;
}

int ThreadBuilder::read(const Nest& nest, size_t load, const Column& turn) {
  return value(nest.loads[load].from, positions_.through(map_of(nest, nest.loads[load]), turn));
}

int ThreadBuilder::build(NestId id, const Column& column) {
  const Nest& nest = step_.nests[id];
  if (nest.op == Op::kView) return read(nest, 0, column);
  if (nest.op == Op::kCat) return read_piece(nest, column);
  if (nest.op == Op::kState || nest.op == Op::kInput) {
    // What read_piece() finds past an end is dropped, but still has to be in memory.
    if (!positions_.stays_below(column, nest.width)) {
      return value(id, positions_.digit(column, 1, nest.width));
    }
  }
  if (nest.op == Op::kState) return state(nest.index, column);
  if (nest.op == Op::kProduct) return read_result(id, column);
  if (is_reduction(nest.op)) return reduce(id, column);
  if (!has(nest.op, ir::kSource | ir::kElementwise)) throw NeedsStages();

  Value built{.op = nest.op, .index = nest.index, .literal = nest.literal, .column = column};
  for (size_t i = 0; i < nest.loads.size(); ++i) built.inputs.push_back(read(nest, i, column));
  return add(std::move(built));
}

int ThreadBuilder::read_piece(const Nest& cat, const Column& column) {
  const int blocks = cat.index;
  const Column block = positions_.digit(column, cat.width / blocks, blocks);
  const Column inside = blocks == 1 ? column : positions_.digit(column, 1, cat.width / blocks);
  for (int piece = 0, start = 0; const loops::Load& load : cat.loads) {
    const int width = load.width / blocks;
    if (positions_.stays_below(inside + -start, width)) {
      return read(cat, piece, block * width + inside + -start);
    }
    ++piece;
    start += width;
  }

  // Threads find it in different pieces. So each reads all, past their ends, and picks its own.
  if (cat.width / blocks > kMaxExactColumn) throw NeedsStages();
  const int place = add({.op = Op::kIota, .column = inside});
  int picked = 0;
  for (int piece = 0, start = 0; const loops::Load& load : cat.loads) {
    const int width = load.width / blocks;
    const int found = read(cat, piece++, block * width + inside + -start);
    const int first = add({.op = Op::kIota, .column = {start}});
    picked = start == 0
                 ? found
                 : add({.op = Op::kWhere,
                        .inputs = {add({.op = Op::kGe, .inputs = {place, first}}), found, picked}});
    start += width;
  }
  return picked;
}

int ThreadBuilder::read_result(NestId id, const Column& column) {
  const Nest& nest = step_.nests[id];
  if (nest.width % units_ != 0 || nest.loads[0].width % units_ != 0) throw NeedsStages();
  const std::vector<Column> own = unit_columns(nest.width).columns;
  const auto piece = static_cast<int>(std::ranges::find(own, column) - own.begin());
  if (piece == std::ssize(own)) throw NeedsStages();
  if (!exchanges_.contains(id)) {
    Exchange exchange{Op::kProduct, nest.index, {}, static_cast<int>(own.size())};
    for (const Column& each : unit_columns(nest.loads[0].width).columns) {
      exchange.operands.push_back(read(nest, 0, each));
    }
    exchanges_[id] = static_cast<int>(program_.exchanges.size());
    program_.exchanges.push_back(std::move(exchange));
  }
  return add({.op = Op::kProduct, .index = exchanges_[id], .column = {piece}});
}

int ThreadBuilder::reduce(NestId id, const Column& column) {
  const Nest& nest = step_.nests[id];
  const auto [length, inner] = nest.along;
  if (units_ > 1 && nest.width == 1 && length % units_ == 0) {
    const int own = join_terms(nest, {}, unit_columns(length).columns);
    program_.exchanges.push_back({nest.op, 0, {own}});
    return add({.op = Op::kProduct, .index = static_cast<int>(program_.exchanges.size()) - 1});
  }

  std::vector<Column> turns{Column{}};
  int lanes = 0;
  if (lanes_can_share(nest, column)) {
    for (size_t i = 0; i < digits_.size(); ++i) {
      const Tiling::Digit& digit = tiling_.digits[i];
      if (!digit.is_in(nest.along)) continue;
      if (digit.kind == Kind::kRegister) {
        turns = repeat(turns, digit.size, digit.unit);
        continue;
      }
      for (Column& turn : turns) turn = turn + digits_[i] * digit.unit;
      lanes += (digit.size - 1) * strides_[i];
    }
  } else {
    turns = repeat(turns, length, inner);
  }
  if (nest.op == Op::kSum && orders_.try_emplace(id, lanes > 0).first->second != (lanes > 0)) {
    throw NeedsStages();
  }
  const Column line = positions_.digit(column, inner, nest.width / inner);
  const int own =
      join_terms(nest, line * (length * inner) + positions_.digit(column, 1, inner), turns);
  return lanes == 0 ? own : add({.op = nest.op, .inputs = {own}, .index = lanes});
}

int ThreadBuilder::join_terms(const Nest& nest, const Column& start,
                              const std::vector<Column>& turns) {
  int total = -1;
  for (const Column& turn : turns) {
    std::vector<int> inputs;
    inputs.reserve(nest.loads.size() + 1);
    for (size_t i = 0; i < nest.loads.size(); ++i) inputs.push_back(read(nest, i, start + turn));
    Op op = inputs.size() == 2 ? Op::kMul : Op::kAdd;
    if (total >= 0) {
      inputs.push_back(total);
      if (op == Op::kMul) op = Op::kMulAdd;
      if (nest.op == Op::kMax) op = Op::kMaximum;
    }
    total = inputs.size() == 1 ? inputs[0] : add({.op = op, .inputs = std::move(inputs)});
  }
  return total;
}

bool ThreadBuilder::depends_on(const Column& column, int position) const {
  return std::ranges::any_of(column.terms, [&](const Column::Term& term) {
    return term.position == position || depends_on(positions_.all()[term.position].of, position);
  });
}
// NOLINTEND(misc-no-recursion)

// They can if they all want the same column of the result.
bool ThreadBuilder::lanes_can_share(const Nest& nest, const Column& column) const {
  if (nest.loads[0].width != width_ || !tiling_.has_in_warp(nest.along)) return false;
  return std::ranges::none_of(tiled_columns(nest.along).copy.terms, [&](const Column::Term& lane) {
    return depends_on(column, lane.position);
  });
}

ThreadProgram ThreadBuilder::finish() && {
  for (int id = 0; id < std::ssize(program_.values); ++id) {
    if (program_.values[id].op != Op::kState) continue;
    const loops::Load& next = step_.next_states[program_.values[id].index];
    const Column column = program_.values[id].column + next.offset;
    program_.updates.emplace_back(id, value(next.from, column));
  }
  program_.positions = positions_.all();
  return std::move(program_);
}

}  // namespace tenter::cuda
