#include "cells/cpu/compilable.h"

#include <algorithm>
#include <utility>

#include "cells/cpu/jit/formulas.h"

namespace tenter::cpu {
namespace {

using ir::Op;
using loops::Form;
using loops::Load;
using loops::Nest;
using loops::NestId;
using passes::Phase;

// Up to this depth, a product costs less than storing its result.
constexpr int kThinProduct = 4;
// Unrolled products read their weights for each row, so together they must stay in the L1 cache.
constexpr int64_t kUnrolledWeightBytes = 28 << 10;
// These few, as of a dense output, are worth unrolling beside any others.
constexpr int64_t kSlightWeightBytes = 4 << 10;
// The interpreter sums in halves, which keeps the error of a longer reduction small.
constexpr int kMostTerms = 4096;
// For one vector of a kAlong.
constexpr int kMostLoads = 256;
// A wide vector may take as long as two narrow ones, so it must not cover many more columns.
constexpr double kMostPadding = 1.1;

bool is_thin_product(const Nest& nest) {
  return nest.op == Op::kProduct && nest.loads[0].width <= kThinProduct;
}

bool has_vectors_along_last_axis(const Nest& nest) {
  return nest.axes.back() == 1 || std::ranges::all_of(nest.loads, [](const Load& load) {
           return load.strides.back() == 0 || load.strides.back() == 1;
         });
}

class Chooser {
 public:
  Chooser(const Form& form, const Variant& variant, CodeTarget target)
      : form_(form),
        variant_(variant),
        lanes_(target.lanes()),
        new_ids_(form.size()),
        result_{.target = target} {}

  Timetable run() && {
    result_.form.weights = form_.weights;
    if (variant_.few_rows) {
      const int64_t in_loop = product_bytes(/*only_in_loop=*/true);
      const int64_t all = product_bytes(/*only_in_loop=*/false);
      unrolls_loop_ = in_loop <= kUnrolledWeightBytes;
      unrolls_rest_ = all <= kUnrolledWeightBytes || all - in_loop <= kSlightWeightBytes;
    }
    for (NestId id = 0; id < form_.size(); ++id) {
      Nest nest = form_[id];
      for (Load& load : nest.loads) load.from = new_ids_[load.from];
      new_ids_[id] = add_in_parts(std::move(nest));
    }
    // A source that the interpreter reads is copied to scratch.
    for (NestId id = 0; id < result_.form.size(); ++id) {
      if (result_.nests[id].is_compiled) continue;
      for (const Load& load : result_.form[id].loads) {
        if (has(result_.form[load.from].op, ir::kReadsSlot))
          result_.nests[load.from].is_compiled = false;
      }
    }
    return std::move(result_);
  }

 private:
  int64_t product_bytes(bool only_in_loop) const {
    int64_t numbers = 0;
    for (const Nest& nest : form_.nests) {
      if (nest.op != Op::kProduct || nest.phase == Phase::kSetup) continue;
      if (!only_in_loop || nest.phase == Phase::kLoop)
        numbers += int64_t{nest.loads[0].width} * result_.target.weight_stride(nest.width);
    }
    return numbers * result_.target.element_bytes;
  }

  bool fits_vectors(const Nest& nest) const {
    return has_vectors_along_last_axis(nest) &&
           (nest.axes.size() == 1 || nest.axes.back() % lanes_ == 0);
  }

  bool can_reduce(const Nest& nest) const {
    if (nest.end_reduced - nest.first_reduced != 1) return false;
    if (pattern_of(nest) == Pattern::kAcross)
      return fits_vectors(nest) && nest.along.length <= kMostTerms;
    const loops::Ints cuts = cuts_of(nest);
    return has_vectors_along_last_axis(nest) &&
           (cuts.empty() || cuts[0] % lanes_ == 0 || nest.width <= lanes_) &&
           std::min(nest.width, lanes_) * ir::divide_up(nest.along.length, lanes_) <= kMostLoads;
  }

  bool can_compile(const Nest& nest) const {
    if (nest.phase == Phase::kSetup) return false;
    switch (nest.op) {
      case Op::kInput:
      case Op::kConstant:
      case Op::kStore:
      case Op::kAddOverSteps:
        return std::ranges::count(variant_.staged_slots, nest.index) == 0;
      case Op::kNext:
      case Op::kAddOverRows:
        return true;
      case Op::kCat:
        return nest.index == 1;
      case Op::kProduct:
        return is_thin_product(nest) ||
               (nest.phase == Phase::kLoop ? unrolls_loop_ : unrolls_rest_);
      case Op::kSum:
      case Op::kMax:
        return can_reduce(nest);
      case Op::kView:
        return fits_vectors(nest);
      case Op::kPowNumber:
        return fits_vectors(nest) &&
               jit::has_shortcut(
                   known_number(result_.form, nest.loads[1].from, variant_).value_or(0));
      default:
        return is_elementwise(nest.op) && fits_vectors(nest) &&
               jit::formula_size(nest.op, result_.target);
    }
  }

  NestId add(Nest nest) {
    result_.nests.push_back({.is_compiled = can_compile(nest)});
    result_.form.nests.push_back(std::move(nest));
    return result_.form.size() - 1;
  }

  NestId add_in_parts(Nest nest) {
    if (nest.phase == Phase::kSetup) return add(std::move(nest));
    if (is_reduction(nest)) return add_reduction(nest);
    if (nest.op == Op::kProduct && nest.loads.size() == 2 && !can_compile(nest) &&
        is_thin_product(result_.form[nest.loads[1].from]) &&
        result_.nests[nest.loads[1].from].is_compiled &&
        result_.form[nest.loads[0].from].level == nest.level) {
      return add_product_then_addend(std::move(nest));
    }
    return add(std::move(nest));
  }

  // A thin addend then joins the code that reads the sum, and is never stored.
  NestId add_product_then_addend(Nest product) {
    Nest sum{.op = Op::kAdd,
             .width = product.width,
             .axes = {product.width},
             .level = product.level,
             .phase = product.phase};
    Load addend = product.loads[1];
    addend.strides = {1};
    product.loads.pop_back();
    sum.loads = {{add(std::move(product)), 0, sum.width, {1}}, addend};
    return add(std::move(sum));
  }

  // Each line is first reduced to one vector, which can be done as its terms are made.
  NestId add_reduction(const Nest& nest) {
    const int length = nest.along.length;
    if (pattern_of(nest) != Pattern::kAlong || length % lanes_ != 0 || length <= lanes_)
      return add(nest);
    Nest lines = nest;
    lines.width *= lanes_;
    lines.along = {length / lanes_, lanes_};
    lines.axes.back() /= lanes_;
    lines.axes.push_back(lanes_);
    for (Load& load : lines.loads) {
      load.strides.push_back(load.strides.back());
      load.strides[nest.axes.size() - 1] *= lanes_;
    }
    if (!can_compile(lines)) return add(nest);
    Nest fold = nest;
    fold.along.length = lanes_;
    fold.axes = {nest.width, lanes_};
    fold.first_reduced = 1;
    fold.end_reduced = 2;
    fold.loads = {{add(std::move(lines)), 0, nest.width * lanes_, {lanes_, 1}}};
    return add(std::move(fold));
  }

  const Form& form_;
  const Variant& variant_;
  int lanes_;
  bool unrolls_loop_ = false;
  bool unrolls_rest_ = false;
  std::vector<NestId> new_ids_;
  Timetable result_;
};

int64_t interpreted_nests(const Timetable& timetable) {
  return std::ranges::count(timetable.nests, false, &TimedNest::is_compiled);
}

// Those that the vectors of a step cover, outside its products.
double padded_columns(const Form& form, int lanes) {
  int64_t columns = 0;
  for (const Nest& nest : form.nests) {
    if (nest.phase != Phase::kSetup && !nest.axes.empty())
      columns += ir::round_up(iterations_of(nest), lanes);
  }
  return static_cast<double>(columns);
}

}  // namespace

Pattern pattern_of(const Nest& nest) {
  if (is_reduction(nest)) return nest.along.inner > 1 ? Pattern::kAcross : Pattern::kAlong;
  const bool is_whole = nest.op == Op::kCat || (nest.op == Op::kProduct && !is_thin_product(nest));
  return is_whole ? Pattern::kWhole : Pattern::kEach;
}

int iterations_of(const Nest& nest) {
  return pattern_of(nest) == Pattern::kAcross ? nest.width * nest.along.length : nest.width;
}

loops::Ints cuts_of(const Nest& nest) {
  const auto axes = std::ssize(nest.axes) - static_cast<int>(pattern_of(nest) == Pattern::kAlong);
  loops::Ints cuts;
  for (int inside = 1, axis = static_cast<int>(axes) - 1; axis > 0; --axis)
    cuts.push_back(inside *= nest.axes[axis]);
  return cuts;
}

bool is_in_step(const Form& form, const Nest& nest, const Load& load) {
  const Pattern pattern = pattern_of(nest);
  const bool is_factor = nest.op == Op::kProduct && &load == nest.loads.data();
  if (pattern == Pattern::kAlong || pattern == Pattern::kWhole || is_factor ||
      form[load.from].width != iterations_of(nest) || load.offset != 0) {
    return false;
  }
  int inside = 1;
  for (auto axis = std::ssize(nest.axes) - 1; axis >= 0; inside *= nest.axes[axis--]) {
    if (load.strides[axis] != inside && nest.axes[axis] > 1) return false;
  }
  return true;
}

std::optional<double> known_number(const Form& form, NestId id, const Variant& variant) {
  const auto behind_views = [&](NestId each) -> const Nest& {
    while (form[each].op == Op::kView) each = form[each].loads[0].from;
    return form[each];
  };
  const auto value_of = [&](const Nest& nest) -> std::optional<double> {
    if (nest.op == Op::kLiteral) return nest.literal;
    for (const auto& [index, value] : variant.exponents) {
      if (nest.op == Op::kScalar && index == nest.index) return value;
    }
    return std::nullopt;
  };
  const Nest& nest = behind_views(id);
  if (nest.op != Op::kSub) return value_of(nest);
  // A derivative takes 1 from an exponent.
  const std::optional<double> a = value_of(behind_views(nest.loads[0].from));
  const std::optional<double> b = value_of(behind_views(nest.loads[1].from));
  return a && b ? std::optional(*a - *b) : std::nullopt;
}

Timetable choose_compiled(const Form& form, const Variant& variant) {
  Timetable widest = Chooser(form, variant, variant.target).run();
  const CodeTarget narrow = variant.target.narrowed();
  if (!variant.may_narrow || narrow == variant.target) return widest;
  Timetable narrowed = Chooser(form, variant, narrow).run();
  const bool suits_wide = interpreted_nests(widest) <= interpreted_nests(narrowed) &&
                          padded_columns(form, variant.target.lanes()) <=
                              kMostPadding * padded_columns(form, narrow.lanes());
  return suits_wide ? std::move(widest) : std::move(narrowed);
}

}  // namespace tenter::cpu
