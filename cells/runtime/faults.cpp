#include "cells/runtime/faults.h"

#include <ATen/Dispatch.h>
#include <ATen/ops/_assert_async.h>

#include "cells/cuda/target.h"
#include "cells/record/recording.h"

namespace tenter::runtime {

void throw_faults(const at::Tensor& counts) {
  if (cuda::is_capturing(counts.device())) {
    return at::_assert_async(counts.eq(0).all(),
                             "tenter: a step has an index, integer or probability out of range.");
  }
  const at::Tensor on_host = counts.is_cpu() ? counts : counts.cpu();
  const auto first_row_with = [&](record::Fault fault) {
    return AT_DISPATCH_FLOATING_TYPES(on_host.scalar_type(), "throw_faults", [&] {
      const auto rows = on_host.accessor<const scalar_t, 2>();
      int64_t row = 0;
      while (row < rows.size(0) && rows[row][static_cast<int64_t>(fault)] == 0) ++row;
      return row < rows.size(0) ? std::optional(row) : std::nullopt;
    });
  };
  if (first_row_with(record::Fault::kInteger)) {
    throw InexactIntegers(
        {__func__, __FILE__, __LINE__},
        "an integer in the step overflows, is divided by 0, or is too large for the "
        "kernel to hold exactly (2^24 in float32, 2^53 in float64)");
  }
  const std::optional<int64_t> index = first_row_with(record::Fault::kIndex);
  TORCH_CHECK_INDEX(!index,
                    "tenter: expected each index in the step to lie within its axis, but in row ",
                    *index, " of the batch one is out of range. Fusion::kOff shows which.");
  const std::optional<int64_t> draw = first_row_with(record::Fault::kProbability);
  TORCH_CHECK_VALUE(
      !draw,
      "tenter: expected valid probabilities or deviations for each random draw in the "
      "step, but in row ",
      *draw, " of the batch some are negative, NaN, too large or all 0. Fusion::kOff shows which.");
}

}  // namespace tenter::runtime
