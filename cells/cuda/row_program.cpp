#include "cells/cuda/row_program.h"

#include <algorithm>
#include <map>

#include "cells/cuda/cuts.h"
#include "cells/cuda/kernels/arguments.h"
#include "cells/cuda/loop_builder.h"

namespace tenter::cuda {
namespace {

using ir::Op;
using loops::Load;
using loops::Nest;
using loops::NestId;

// Gates side by side are cut apart, so that one thread has all gates of a unit.
constexpr int kMaxGates = 8;
// A warp shares a reduction whose terms are neighbours, or that is too long for one thread.
constexpr int kMaxThreadTerms = 1024;

// Columns of an output, or terms of a row reduction, between two cuts.
struct Piece {
  NestId nest;
  int offset;  // Of the output's column 0 in the nest.
  int access;
  ir::IndexMap written;  // Where each column of the output goes.
  int first = 0;
  int width = 0;
};

void cut(Piece piece, const Cuts& cuts, std::vector<Piece>& pieces) {
  for (const int end : cuts) {
    piece.width = end - piece.first;
    pieces.push_back(piece);
    piece.first = end;
  }
  piece.width = piece.written.width() - piece.first;
  pieces.push_back(piece);
}

// By the width of their loop.
std::map<int, std::vector<Piece>> group_by_width(std::vector<Piece> pieces) {
  std::ranges::stable_sort(pieces, {}, &Piece::width);
  std::map<int, std::vector<Piece>> groups;
  for (Piece piece : pieces) {
    const auto divisor = std::ranges::find_if(groups, [&](const auto& group) {
      return piece.width % group.first == 0 && piece.width / group.first <= kMaxGates;
    });
    const int end = piece.first + piece.width;
    if (divisor != groups.end()) piece.width = divisor->first;
    for (; piece.first < end; piece.first += piece.width) groups[piece.width].push_back(piece);
  }
  return groups;
}

// Of a reduction or a cumulate.
Write term_of(LoopBuilder& loop, const Nest& nest, const Column& turn, int access) {
  Write term{loop.read(nest, 0, turn), access};
  if (nest.loads.size() == 2) term.factor = loop.read(nest, 1, turn);
  return term;
}

class Expander {
 public:
  explicit Expander(const RowWork& work)
      : nests_(work.nests), outputs_(work.outputs), cuts_(nests_.size()) {}

  RowProgram run() && {
    RowProgram program{.rounds = find_rounds()};
    std::vector<Piece> stores;
    for (const auto& [load, access, has_own_loop] : outputs_) {
      const Nest& nest = nests_[load.from];
      if (!has_own_loop) {
        cut_load(load, access, {0, {{load.width, 1}}}, stores);
      } else if (nest.op == Op::kCat) {
        cut_blocks(nest, access, stores);
      } else {
        program.loops.push_back(nest.op == Op::kScatter ? scatter_loop(nest, access)
                                                        : axis_loop(nest, access));
      }
    }
    for (const auto& [width, pieces] : group_by_width(std::move(stores))) {
      program.loops.push_back(store_loop(width, pieces));
    }
    return program;
  }

 private:
  // Also finds the cuts.
  std::vector<Round> find_rounds() {
    std::vector<bool> has_own_loop(nests_.size());
    for (const RowWork::Output& output : outputs_) {
      if (output.has_own_loop) has_own_loop[output.load.from] = true;
    }
    std::vector<Round> rounds;
    std::vector<std::vector<Piece>> terms;       // By round.
    std::vector<size_t> awaited(nests_.size());  // How many rounds each nest waits for.
    for (NestId id = 0; id < std::ssize(nests_); ++id) {
      const Nest& nest = nests_[id];
      if (has_own_loop[id]) continue;
      for (const Load& load : nest.loads) awaited[id] = std::max(awaited[id], awaited[load.from]);
      if (!is_reduction(nest.op)) {
        cuts_[id] = find_cuts(nest, cuts_);
        continue;
      }
      const size_t round = awaited[id]++;
      rounds.resize(std::max(rounds.size(), awaited[id]));
      terms.resize(rounds.size());
      rounds[round].reductions.push_back({nest.op, id});
      cut({id, 0, id, {0, {{nest.along.length, 1}}}}, find_cuts(nest, cuts_), terms[round]);
    }
    for (size_t round = 0; round < rounds.size(); ++round) {
      for (const auto& [width, pieces] : group_by_width(std::move(terms[round]))) {
        rounds[round].loops.push_back(term_loop(width, pieces));
      }
    }
    return rounds;
  }

  void cut_load(const Load& load, int access, const ir::IndexMap& written,
                std::vector<Piece>& pieces) const {
    cut({load.from, load.offset, access, written},
        cuts_within(cuts_[load.from], {load.offset, {{load.width, 1}}}), pieces);
  }

  void cut_blocks(const Nest& cat, int access, std::vector<Piece>& pieces) const {
    const int blocks = cat.index;
    for (int start = 0; const Load& load : cat.loads) {
      const int width = load.width / blocks;
      cut_load(load, access, {start, {{blocks, cat.width / blocks}, {width, 1}}}, pieces);
      start += width;
    }
  }

  ColumnLoop store_loop(int width, const std::vector<Piece>& pieces) {
    LoopBuilder loop(nests_, width, budget_);
    std::vector<Write> writes;
    for (const Piece& piece : pieces) {
      const Column column = loop.counter() + piece.first;
      writes.push_back({loop.value(piece.nest, column + piece.offset), piece.access,
                        loop.positions().through(piece.written, column)});
    }
    return std::move(loop).finish({.writes = std::move(writes)});
  }

  ColumnLoop term_loop(int width, const std::vector<Piece>& pieces) {
    LoopBuilder loop(nests_, width, budget_);
    std::vector<Write> terms;
    terms.reserve(pieces.size());
    for (const Piece& piece : pieces) {
      terms.push_back(
          term_of(loop, nests_[piece.nest], loop.counter() + piece.first, piece.access));
    }
    return std::move(loop).finish({.writes = std::move(terms)});
  }

  // A reduction or a cumulate: one inner loop for each line along its axis.
  ColumnLoop axis_loop(const Nest& nest, int access) {
    const auto [length, inner] = nest.along;
    const int lines = nest.loads[0].width / length;
    LoopBuilder loop(nests_, lines, budget_);
    Positions& positions = loop.positions();
    const Column start = positions.digit(loop.counter(), inner, lines / inner) * (length * inner) +
                         positions.digit(loop.counter(), 1, inner);
    const Column turn = start + positions.add({Position::Kind::kInnerCounter, length}) * inner;
    Write write = term_of(loop, nest, turn, access);
    write.column = is_reduction(nest.op) ? loop.counter() : turn;
    const bool by_warp =
        is_reduction(nest.op) && (length > kMaxThreadTerms || (inner == 1 && length >= kWarpSize));
    return std::move(loop).finish(
        {.op = nest.op, .lanes = by_warp ? kWarpSize : 1, .writes = {write}});
  }

  ColumnLoop scatter_loop(const Nest& nest, int access) {
    const auto [length, inner] = nest.along;
    const int outer = nest.along.outer(nest.width);
    const int picks = nest.loads[1].width / outer;
    // Each owner looks at all picks, so with as many places each, the work stays linear.
    const int owners = std::max(1, length / picks);
    LoopBuilder loop(nests_, outer * owners * inner, budget_);
    Positions& positions = loop.positions();
    const Column line = positions.digit(loop.counter(), owners * inner, outer);
    const Column owner = positions.digit(loop.counter(), inner, owners);
    const Column inside = positions.digit(loop.counter(), 1, inner);
    const Column pick = line * picks + positions.add({Position::Kind::kInnerCounter, picks});
    const Column place = loop.place(nest, pick);
    const Write write{loop.read(nest, 0, pick * inner + inside), access,
                      line * (length * inner) + inside};
    return std::move(loop).finish(
        {.op = nest.op, .writes = {write}, .ownership = {owners, owner, place, nest.along}});
  }

  const std::vector<Nest>& nests_;
  const std::vector<RowWork::Output>& outputs_;
  std::vector<Cuts> cuts_;
  int budget_ = kMaxValues;
};

}  // namespace

int64_t RowProgram::parallel_width() const {
  if (!rounds.empty()) return kWarpSize;
  int64_t widest = 0;
  for (const ColumnLoop& loop : loops) widest = std::max(widest, int64_t{loop.width} * loop.lanes);
  return widest;
}

RowProgram expand(const RowWork& work) { return Expander(work).run(); }

}  // namespace tenter::cuda
