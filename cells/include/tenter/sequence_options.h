// What a call of a recurrent layer can take besides its input and state. All of it is fused.
//
//   rnn(x, state, {.lengths = lengths, .resets = done, .constants = {mask}});
#pragma once

#include <tenter/export.h>
#include <tenter/flatten.h>
#include <tenter/running_rows.h>

#include <vector>

namespace tenter {

struct TENTER_API SequenceOptions {
  // [batch], integers. Each row gives what its first `length` steps would give alone, in either
  // direction. The padding may hold anything, and its output and gradient are 0.
  at::Tensor lengths;
  // [steps, batch], or [batch, steps] with batch_first. Where it is not 0, a new episode starts at
  // that step, from a zero state or `reset_to`. No value or gradient passes between episodes.
  at::Tensor resets;
  // Each [batch, ...]. The step reads them as state.constant(i), and they get gradients.
  std::vector<at::Tensor> constants;
  // The state that an episode starts from, if not zeros. Each tensor broadcasts to its state's
  // shape, and gets a gradient.
  std::vector<at::Tensor> reset_to;
};

template <>
struct Flatten<SequenceOptions> {
  static void visit(SequenceOptions& options, auto&& on_tensor) {
    if (options.lengths.defined()) on_tensor(options.lengths);
    if (options.resets.defined()) on_tensor(options.resets);
    for_each_tensor(options.constants, on_tensor);
    for_each_tensor(options.reset_to, on_tensor);
  }
};

}  // namespace tenter
