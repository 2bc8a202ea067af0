#include "cells/cpu/jit/vectorize.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <map>

#include "cells/cpu/compilable.h"
#include "cells/cpu/jit/formulas.h"
#include "cells/cpu/jit/reductions.h"
#include "cells/cpu/jit/routine_builder.h"
#include "cells/cpu/sweeps.h"

namespace tenter::cpu::jit {
namespace {

using ir::Op;
using loops::Load;
using loops::Nest;
using loops::NestId;
using Values = absl::InlinedVector<Value, 3>;

// Two multiply-adds a cycle at a latency of 4 need this many sums at once.
constexpr int kFewestSums = 8;
constexpr int kMostSums = 12;

class Vectorizer {
 public:
  Vectorizer(const LoweredPass& pass, const Group& group)
      : pass_(pass),
        form_(pass.timetable.form),
        nests_(pass.timetable.nests),
        lanes_(pass.timetable.target.lanes()),
        builder_(pass.timetable.target) {
    for (const NestId id : group.nests) {
      for (const Load& load : reads_of(form_, form_[id]))
        last_readers_[pass.layout.owners[load.from]] = nests_[id].sweep;
    }
    for (const std::span<const NestId> sweep : sweeps_of(pass.timetable, group)) {
      builder_.begin_sweep(nests_[sweep[0]].sweep);
      if (pattern_of(form_[sweep[0]]) != Pattern::kWhole) {
        add_sweep(sweep);
      } else if (form_[sweep[0]].op == Op::kCat) {
        add_cat(sweep[0]);
      } else {
        form_[sweep[0]].width == 1 ? add_dot_product(sweep[0]) : add_product(sweep[0]);
      }
    }
  }

  Routine finish() && { return std::move(builder_).finish(); }

 private:
  // What a body has of one vector of a kAcross, and how many terms it will have.
  struct Partial {
    Total total;
    int terms = 0;
  };

  // Of a value, or of where a sink writes.
  Site site_of(NestId id) const {
    const Op op = form_[id].op;
    if (op == Op::kAddOverRows) return {{Base::Kind::kRowSum, pass_.indices[id]}};
    if (nests_[id].storage == Storage::kSlot || (is_sink(op) && op != Op::kNext))
      return {{Base::Kind::kSlot, form_[id].index}};
    const Place place = pass_.layout.places[id];
    Site site{{Base::Kind::kScratch, static_cast<int>(place.scope)},
              static_cast<int>(place.column)};
    const auto reader = last_readers_.find(pass_.layout.owners[id]);
    if (place.scope == Scope::kTile && reader != last_readers_.end())
      site.last_reader = reader->second;
    return site;
  }

  Site site_of(const Nest& nest, const Load& load) const {
    Site site = site_of(load.from);
    site.axes = nest.axes;
    site.strides = load.strides;
    if (pass_.layout.places[load.from].splat) {
      site.axes = {1};
      site.strides = {0};
    } else {
      site.offset += load.offset;
    }
    return site;
  }

  // A kAcross has the same column at each position along its reduced axis.
  Site site_of_totals(NestId id) const {
    const Nest& nest = form_[id];
    Site site = site_of(id);
    site.axes = {iterations_of(nest) / (nest.along.length * nest.along.inner), nest.along.length,
                 nest.along.inner};
    site.strides = {nest.along.inner, 0, 1};
    return site;
  }

  Site site_of_weight_row(NestId product, int row) const {
    return {{Base::Kind::kWeight, pass_.indices[product]},
            row * pass_.timetable.target.weight_stride(form_[product].width)};
  }

  Value factor_of(const Nest& product, int row) {
    Site site = site_of(product.loads[0].from);
    site.offset += product.loads[0].offset + row;
    site.axes = {1};
    site.strides = {0};
    return builder_.load(site, 0, 1);
  }

  bool is_in_place(const Load& load, const Site& to) const {
    const Site from = site_of(load.from);
    return nests_[load.from].is_in_scratch() && from.base == to.base &&
           from.offset + load.offset == to.offset;
  }

  int operations_of(const Nest& nest) const {
    if (nest.op == Op::kProduct) return nest.loads[0].width + 1;
    if (pattern_of(nest) != Pattern::kAlong)
      return std::max(1, *formula_size(nest.op, pass_.timetable.target));
    return lanes_ * (3 + static_cast<int>(divide_up(nest.along.length, lanes_)));
  }

  void for_each_vector(int first, int end, const auto& visit) const {
    for (int at = first; at < end; at += lanes_) visit(at, std::min(lanes_, end - at));
  }

  void add_cat(NestId id) {
    const Nest& cat = form_[id];
    for (Site to = site_of(id); const Load& piece : cat.loads) {
      if (!is_in_place(piece, to)) {
        builder_.sweep({piece.width}, [&](int first, int end) {
          for_each_vector(first, end, [&](int at, int count) {
            builder_.store(to, at, count, builder_.load(site_of(cat, piece), at, count), true);
          });
        });
      }
      to.offset += piece.width;
    }
  }

  // Unrolled in full, a few vectors of the result at a time.
  void add_product(NestId id) {
    const Nest& nest = form_[id];
    const int64_t vectors = divide_up(nest.width, lanes_);
    const auto each = static_cast<int>(divide_up(vectors, divide_up(vectors, kMostSums)));
    const int depth = nest.loads[0].width;
    const int sets = std::min(depth / 2, std::max(1, kFewestSums / each));
    for (int first = 0; first < nest.width; first += each * lanes_) {
      const int end = std::min(nest.width, first + (each * lanes_));
      std::map<int, std::vector<Value>> sums;
      for (int row = 0; row < depth; ++row) {
        const Value factor = factor_of(nest, row);
        for_each_vector(first, end, [&](int at, int count) {
          const Value weight = builder_.load(site_of_weight_row(id, row), at, count);
          if (row < sets) return sums[at].push_back(apply(Code::kMultiply, {factor, weight}));
          Value& sum = sums[at][row % sets];
          sum = apply(Code::kFma, {factor, weight, sum});
        });
      }
      for_each_vector(first, end, [&](int at, int count) {
        store_product(id, at, count, combine_all(Op::kSum, sums[at]));
      });
    }
  }

  // For a single column, the vectors lie along the depth.
  void add_dot_product(NestId id) {
    const Load& factors = form_[id].loads[0];
    Site site = site_of(factors.from);
    site.offset += factors.offset;
    Total total(Op::kSum);
    for_each_vector(0, factors.width, [&](int at, int count) {
      const Address weights = builder_.address(site_of_weight_row(id, 0), at);
      const std::array terms{builder_.load(site, at, count),
                             builder_.block().load(weights, count, /*is_padded=*/false)};
      count == lanes_ ? total.add(terms) : total.add_first(terms, count);
    });
    store_product(id, 0, 1, fold_lines(Op::kSum, {total.result()}));
  }

  // The addend comes last: a large one would round away part of every term.
  void store_product(NestId id, int at, int count, Value sum) {
    const Nest& nest = form_[id];
    if (nest.loads.size() == 2)
      sum = apply(Code::kAdd, {sum, builder_.load(site_of(nest, nest.loads[1]), at, count)});
    builder_.store(site_of(id), at, count, sum);
  }

  void add_sweep(std::span<const NestId> sweep) {
    SweepShape shape{.iterations = iterations_of(form_[sweep[0]]), .operations = 0};
    for (const NestId id : sweep) {
      for (const int cut : cuts_of(form_[id])) shape.cuts.insert(cut);
      shape.operations += operations_of(form_[id]);
    }
    const int body_size = builder_.body_size(shape);
    for (const NestId id : sweep) {
      if (pattern_of(form_[id]) == Pattern::kAcross && adds_to_memory(id, body_size)) clear(id);
    }
    builder_.sweep(shape, [&](int first, int end) {
      std::vector<int> vectors;
      for_each_vector(first, end, [&](int at, int /*count*/) { vectors.push_back(at); });
      count_terms(sweep, vectors);
      for (const int at : vectors) {
        made_.clear();
        for (const NestId id : sweep) add_vector(id, at, std::min(lanes_, end - at), body_size);
      }
    });
  }

  // Whether the terms of one result are spread over several trips.
  bool adds_to_memory(NestId id, int body_size) const {
    return body_size % (form_[id].along.length * form_[id].along.inner) != 0;
  }

  void clear(NestId id) {
    Site site = site_of(id);
    site.last_reader = kForever;
    builder_.sweep({form_[id].width}, [&](int first, int end) {
      for_each_vector(first, end, [&](int at, int count) {
        builder_.store(site, at, count, identity_of(form_[id].op));
      });
    });
  }

  // With long lines, it also orders the vectors so that those of one result come together.
  void count_terms(std::span<const NestId> sweep, std::vector<int>& vectors) {
    partials_.clear();
    int line = 0;
    for (const NestId id : sweep) {
      if (pattern_of(form_[id]) != Pattern::kAcross) continue;
      line = std::max(line, form_[id].along.inner);
      for (const int at : vectors) {
        const std::pair key(id, site_of_totals(id).column_of(at));
        ++partials_.try_emplace(key, Total(form_[id].op)).first->second.terms;
      }
    }
    if (line > 2 * lanes_) std::ranges::stable_sort(vectors, {}, [&](int at) { return at % line; });
  }

  Value read(const Nest& nest, const Load& load, int at, int count) {
    const auto made = made_.find(load.from);
    return made != made_.end() ? made->second : builder_.load(site_of(nest, load), at, count);
  }

  Values read_all(const Nest& nest, int at, int count) {
    Values values;
    for (const Load& load : reads_of(form_, nest)) values.push_back(read(nest, load, at, count));
    return values;
  }

  void add_vector(NestId id, int at, int count, int body_size) {
    const Nest& nest = form_[id];
    if (pattern_of(nest) == Pattern::kAcross) return add_term(id, at, body_size);
    if (nest.op == Op::kNext && is_in_place(nest.loads[0], site_of(id))) return;
    Value value = compute(id, at, count);
    if (nest.op == Op::kAddOverRows || nest.op == Op::kAddOverSteps)
      value = apply(Code::kAdd, {value, builder_.load(site_of(id), at, count)});
    value = made_[id] = builder_.block().held(value);
    if (is_sink(nest.op) || nests_[id].is_in_scratch())
      builder_.store(site_of(id), at, count, value);
  }

  Value compute(NestId id, int at, int count) {
    const Nest& nest = form_[id];
    if (pattern_of(nest) == Pattern::kAlong) return reduce_lines(nest, at, count);
    if (nest.op == Op::kProduct) return thin_product(id, at, count);
    Values inputs = read_all(nest, at, count);
    if (nest.op == Op::kPowNumber)
      inputs[1] = {.constant = *known_number(form_, nest.loads[1].from, pass_.variant)};
    return apply_formula(nest.op, inputs);
  }

  Value thin_product(NestId id, int at, int count) {
    const Nest& nest = form_[id];
    Total total(Op::kSum);
    if (nest.loads.size() == 2) total.add(std::array{read(nest, nest.loads[1], at, count)});
    for (int row = 0; row < nest.loads[0].width; ++row) {
      total.add(
          std::array{factor_of(nest, row), builder_.load(site_of_weight_row(id, row), at, count)});
    }
    return total.result();
  }

  void add_term(NestId id, int at, int body_size) {
    const Site site = site_of_totals(id);
    auto& [total, terms] = partials_.at({id, site.column_of(at)});
    if (total.terms() == 0 && adds_to_memory(id, body_size)) {
      total.add(std::array{builder_.load(site, at, lanes_)});
      ++terms;
    }
    total.add(read_all(form_[id], at, lanes_));
    if (total.terms() == terms) builder_.store(site, at, lanes_, total.result());
  }

  Value reduce_lines(const Nest& nest, int at, int count) {
    std::vector<Value> lines;
    for (int line = at; line < at + count; ++line) {
      Total total(nest.op);
      for_each_vector(0, nest.along.length, [&](int along, int valid) {
        Values factors;
        for (const Load& load : nest.loads)
          factors.push_back(read_line(nest, load, line, along, valid));
        valid == lanes_ ? total.add(factors) : total.add_first(factors, valid);
      });
      lines.push_back(total.result());
    }
    return fold_lines(nest.op, std::move(lines));
  }

  // The iterations of a kAlong are its lines, so its last axis becomes part of the offset.
  Value read_line(const Nest& nest, const Load& load, int line, int along, int count) {
    Site site = site_of(nest, load);
    const bool is_splat = site.is_splat();
    site.offset += is_splat ? 0 : along;
    site.axes.back() = 1;
    site.strides.back() = is_splat ? 0 : 1;
    return builder_.load(site, line, count);
  }

  const LoweredPass& pass_;
  const loops::Form& form_;
  const std::vector<TimedNest>& nests_;
  int lanes_;
  RoutineBuilder builder_;
  absl::flat_hash_map<NestId, int> last_readers_;       // The sweep, by the owner of the columns.
  absl::flat_hash_map<NestId, Value> made_;             // Of the vector that a sweep has in hand.
  std::map<std::pair<NestId, int>, Partial> partials_;  // By nest and column.
};

}  // namespace

Routine vectorize(const LoweredPass& pass, const Group& group) {
  return Vectorizer(pass, group).finish();
}

}  // namespace tenter::cpu::jit
