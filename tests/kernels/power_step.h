// A small step with a variant for each pair of exponents.
#pragma once

#include "tests/kernels/step.h"

namespace tenter::testing {

// The exponents are its two scalars.
inline Step power_step(int width) {
  StepBuilder builder;
  const ir::Expr state = builder.state(width);
  const ir::Expr gate = PowNumber(Sigmoid(builder.input(width)), builder.scalar(2));
  const ir::Expr next = Tanh(gate * PowNumber(Sigmoid(state), builder.scalar(0.5)));
  builder.next(state, next);
  builder.store(next + gate);
  return builder.finish();
}

}  // namespace tenter::testing
