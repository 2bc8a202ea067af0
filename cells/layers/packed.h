// Runs a layer on a PackedSequence, as padded batches with lengths.
#pragma once

#include <absl/functional/function_ref.h>
#include <tenter/recurrent.h>

namespace tenter::detail {

// Takes [steps, batch, features], a state of [layers, batch, width] or none, and the lengths.
using PaddedRun =
    absl::FunctionRef<RecurrentImpl::Result(const at::Tensor&, const State&, const at::Tensor&)>;

// Rows come longest first, and the result is packed as `data` is. Unless it must be `one_batch`,
// rows of very different lengths run apart, so that at most half of any batch is padding.
RecurrentImpl::Result run_packed_data(const at::Tensor& data, const at::Tensor& batch_sizes,
                                      const State& state, bool one_batch, PaddedRun run);

void check_rows_of_state(const at::Tensor& tensor, int64_t rows);

}  // namespace tenter::detail
