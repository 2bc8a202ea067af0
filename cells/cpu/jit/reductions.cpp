#include "cells/cpu/jit/reductions.h"

#include <array>
#include <limits>

#include "cells/cpu/jit/formulas.h"

namespace tenter::cpu::jit {
namespace {

constexpr int kTermsInChain = 4;

Value product_of(std::span<const Value> factors) {
  return factors.size() == 1 ? factors[0] : apply(Code::kMultiply, {factors[0], factors[1]});
}

}  // namespace

void Total::add(std::span<const Value> factors) {
  if (terms_++ % kTermsInChain == 0) {
    chains_.push_back(factors[0].block->held(product_of(factors)));
  } else if (factors.size() == 2) {
    chains_.back() = apply(Code::kFma, {factors[0], factors[1], chains_.back()});
  } else {
    chains_.back() = combine(op_, chains_.back(), factors[0]);
  }
}

void Total::add_first(std::span<const Value> factors, int count) {
  const Value mask = factors[0].block->mask_of_first(count);
  add(std::array{apply(Code::kSelect, {mask, product_of(factors), identity_of(op_)})});
}

Value Total::result() const { return combine_all(op_, chains_); }

Value identity_of(ir::Op op) {
  return {.constant = op == ir::Op::kMax ? -std::numeric_limits<double>::infinity() : 0};
}

Value combine(ir::Op op, Value a, Value b) {
  return apply_formula(op == ir::Op::kMax ? ir::Op::kMaximum : ir::Op::kAdd, std::array{a, b});
}

Value combine_all(ir::Op op, std::vector<Value> values) {
  for (size_t apart = 1; apart < values.size(); apart *= 2) {
    for (size_t i = 0; i + apart < values.size(); i += 2 * apart)
      values[i] = combine(op, values[i], values[i + apart]);
  }
  return values[0];
}

// Lines share the shuffles. A repeated line repeats operations, which a block holds only once.
Value fold_lines(ir::Op op, std::vector<Value> lines) {
  const CodeTarget target = lines[0].block->target();
  const int lanes = target.lanes();
  const size_t given = lines.size();
  while (std::ssize(lines) < lanes)
    lines.push_back(lines[lines.size() - std::min<size_t>(given, lanes / 2)]);
  const auto merge = [&](Code lower, Code upper, Value a, Value b) {
    const Value first = apply(lower, {a, b});
    return combine(op, first, apply(upper, {a, b}));
  };
  const auto interleave = [&](Value a, Value b) {
    return merge(Code::kInterleaveLower, Code::kInterleaveUpper, a, b);
  };
  // Each piece of one of these has a part of the results of the same few lines.
  std::vector<Value> parts;
  for (auto line = lines.begin(); line != lines.end(); line += target.is_double() ? 2 : 4) {
    const Value first = interleave(line[0], line[target.is_double() ? 1 : 2]);
    parts.push_back(target.is_double() ? first : interleave(first, interleave(line[1], line[3])));
  }
  for (size_t count = parts.size() / 2; count > 0; count /= 2) {
    for (size_t i = 0; i < count; ++i)
      parts[i] = merge(Code::kEvenPieces, Code::kOddPieces, parts[2 * i], parts[(2 * i) + 1]);
  }
  const Value result = parts[0];
  if (given == 1) result.block->mark_splat(result);
  return result;
}

}  // namespace tenter::cpu::jit
