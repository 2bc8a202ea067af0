// Taps take values out of the middle of a step without costing the fusion. A tapped value is one
// more output of the kernel, and a tapped gradient is that of one more input, which nothing reads.
//
// A traced hook calls tap() on its tensors while it is recorded. If the call then runs fused, the
// receiver gets what the hook would have seen in all the steps. If not, it gets nothing, and the
// hook is called again at each step, on real data.
#pragma once

#include <ATen/core/Tensor.h>
#include <tenter/scan.h>

#include <functional>
#include <utility>
#include <vector>

#include "cells/ir/builder.h"
#include "cells/record/shape.h"

namespace tenter::record {

class Tracer;

// For each tensor and step: whether the plain loop has a gradient there. Empty for values.
using Presence = std::vector<std::vector<bool>>;
// Each tensor has no history, and has one more axis in front: the steps up to the longest length,
// in the order of the input. A row that is not running repeats a step, as it does stepwise.
using TapReceiver = std::function<void(const Tensors& steps, const Presence& present)>;

// Any of `tensors` may be real or undefined. The receiver is called after the kernel, in the order
// of the taps.
void tap(const Tensors& tensors, TapReceiver receiver);
// For the grad_outputs in the pre-hooks of GradientHooks. The receiver is called in each backward
// pass that reaches one, on autograd's thread.
void tap_gradients(const Tensors& gradients, TapReceiver receiver);

// A symbol for tap(), [batch]: whether a row of any of them holds NaN.
at::Tensor has_nan(const Tensors& tensors);

struct Tap {
  struct Place {
    static constexpr int kNone = -1;

    int index = kNone;  // Of a value, among the tapped outputs. Of a gradient, the slot.
    Shape shape;
    at::ScalarType dtype{};
    at::Tensor fixed;  // Without an index: the value at every step, if there is one.
  };

  bool of_gradients = false;
  std::vector<Place> places;
  TapReceiver receiver;
};

// The taps of one recording.
class Taps {
 public:
  // A gradient that has been tapped, for GradientHooks to store.
  struct Gradient {
    size_t position;
    int slot;
    ir::Expr value;
  };

  explicit Taps(Tracer& tracer) : tracer_(tracer) {}

  void add(const Tensors& tensors, TapReceiver receiver, bool of_gradients);
  std::vector<Gradient> take_gradients() { return std::exchange(gradients_, {}); }
  // One row for each place of a value that has an index.
  const std::vector<ir::Expr>& rows() const { return rows_; }
  std::vector<Tap> release() && { return std::move(taps_); }

  bool ignores_gradients = false;  // While hooks are only tried again.

 private:
  Tracer& tracer_;
  std::vector<Tap> taps_;
  std::vector<ir::Expr> rows_;
  std::vector<Gradient> gradients_;
};

}  // namespace tenter::record
