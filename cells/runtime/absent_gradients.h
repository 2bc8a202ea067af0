// Where a row ends or is reset, nothing depends on its next state. In a batch, that absent gradient
// has to be a zero, which a singular point such as sqrt(0) would turn into NaN. These keep it zero.
// passes::derive does the same for a fused call.
#pragma once

#include <ATen/SequenceNumber.h>
#include <tenter/scan.h>

namespace tenter::runtime {

// Construct it before a step, to know which autograd nodes are the step's own.
class StepHistory {
 public:
  // A row of length 0 has no step to repeat, so with one, any operation may meet a NaN.
  void keep_zero_gradients_zero(const Scanned& step, bool has_empty_rows = false) const;
  // A custom backward may make something of a zero. In the rows that are not `running`, which is
  // [batch], that is dropped.
  void keep_padding_out(const Tensors& state, const Tensors& x, const Scanned& step,
                        const at::Tensor& running) const;
  // For a step that ran on made-up data, and whose gradients are all meant to be zero.
  void drop_gradients(const Scanned& step) const;

 private:
  uint64_t first_node_ = at::sequence_number::peek();
};

}  // namespace tenter::runtime
