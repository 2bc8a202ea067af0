// The kinds of node, and what the passes need to know of each.
#pragma once

#include <array>
#include <cstdint>

namespace tenter::ir {

enum class Op : uint8_t {
  // Sources. For the first four, `index` is a slot.
  kInput,     // [steps, batch, width]
  kConstant,  // [batch, width], the same at every step
  kVector,    // [width]
  kState,     // the state before this step; the slot holds the first one
  kScalar,    // `index` counts the call's scalars
  kLiteral,
  kIota,  // 0, 1, 2 and so on

  kProduct,  // inputs[0] times weight number `index`, plus inputs[1] if there is one
  kView,     // the columns of inputs[0] that `map` names
  kCat,      // the result and each piece are `index` blocks; a block joins those of the pieces

  // These work `along` one axis: their first input is [outer, length, inner].
  kSum,       // to [outer, inner]
  kMax,       // likewise; a NaN wins
  kCumulate,  // y[0] = b[0] and y[i] = a[i] * y[i - 1] + b[i], for inputs b and a
  // inputs[1] is [outer, picks]. The result is [outer, picks, inner]. An index is first rounded
  // towards zero and moved into the range, where NaN counts as 0.
  kGather,
  // The reverse: adds [outer, picks, inner] to zeros, of which `along` describes the axis.
  kScatter,

  // These two give inputs[0], and matter only to derivatives.
  kDetach,
  kCustom,  // its gradient is Graph::backwards[index]

  // Sinks, which give no value. They write inputs[0] to slot `index`, unless stated.
  kNext,          // the next value of state inputs[1]; the slot gets the last one
  kStore,         // [steps, batch, width]
  kAddOverSteps,  // adds to [batch, width]
  kAddOverRows,   // adds to [width]
  kAddAtIndex,    // adds what kScatter would give, with an outer of 1, to [length * inner]
  kAddOuter,      // adds transpose(inputs[0]) * inputs[1] to weight number `index`

#define TENTER_OP(Name, ...) k##Name,
#include "cells/ir/ops.def"
  kCount,
};

enum Trait : uint16_t {
  kPlain = 0,
  kSource = 1U << 0U,
  kReadsSlot = 1U << 1U,
  kSink = 1U << 2U,
  kHasWeight = 1U << 3U,
  kElementwise = 1U << 4U,
  kCompares = 1U << 5U,    // It gives 0 or 1, and has no derivative.
  kSingular = 1U << 6U,    // It or its derivative can be infinite where the inputs are finite.
  kKink = 1U << 7U,        // Its derivative jumps.
  kJumps = 1U << 8U,       // Its value does.
  kTakesIndex = 1U << 9U,  // inputs[1] holds whole numbers, and gets no gradient.
};

struct OpInfo {
  const char* name;
  int arity;  // -1 if it varies.
  int traits;
};

inline constexpr std::array<OpInfo, static_cast<size_t>(Op::kCount)> kOps{{
    {"Input", 0, kSource | kReadsSlot},
    {"Constant", 0, kSource | kReadsSlot},
    {"Vector", 0, kSource | kReadsSlot},
    {"State", 0, kSource | kReadsSlot},
    {"Scalar", 0, kSource},
    {"Literal", 0, kSource},
    {"Iota", 0, kSource},
    {"Product", -1, kHasWeight},
    {"View", 1, kPlain},
    {"Cat", -1, kPlain},
    {"Sum", 1, kPlain},
    {"Max", 1, kKink},
    {"Cumulate", 2, kPlain},
    {"Gather", 2, kTakesIndex},
    {"Scatter", 2, kTakesIndex},
    {"Detach", 1, kPlain},
    {"Custom", -1, kPlain},
    {"Next", 2, kSink},
    {"Store", 1, kSink},
    {"AddOverSteps", 1, kSink},
    {"AddOverRows", 1, kSink},
    {"AddAtIndex", 2, kSink | kTakesIndex},
    {"AddOuter", 2, kSink | kHasWeight},
#define TENTER_OP(Name, arity, traits, ...) {#Name, arity, kElementwise | (traits)},
#include "cells/ir/ops.def"
}};

constexpr const OpInfo& info(Op op) { return kOps[static_cast<size_t>(op)]; }
// Whether it has any of these.
constexpr bool has(Op op, int traits) { return (info(op).traits & traits) != 0; }
constexpr bool is_sink(Op op) { return has(op, kSink); }
constexpr bool is_elementwise(Op op) { return has(op, kElementwise); }

}  // namespace tenter::ir
