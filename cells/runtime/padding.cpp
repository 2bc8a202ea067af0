#include "cells/runtime/padding.h"

#include <ATen/TracerMode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/where.h>

#include <algorithm>

#include "cells/cuda/target.h"

namespace tenter::runtime {
namespace {

// An export or a trace will be run with other lengths than these.
bool may_be_replaced(const at::Tensor& lengths) {
  return may_be_fake(lengths) || at::tracer::impl::is_dispatch_enabled();
}

}  // namespace

at::Tensor valid_steps(const at::Tensor& lengths, int64_t steps) {
  return at::arange(steps, lengths.options()).view({steps, 1, 1}).lt(lengths.view({1, -1, 1}));
}

at::Tensor in_rows(const at::Tensor& mask, const at::Tensor& chosen, const at::Tensor& otherwise) {
  std::vector<int64_t> shape(std::max<int64_t>(chosen.dim(), 1), 1);
  shape[0] = mask.size(0);
  return at::where(mask.to(chosen.device()).view(shape), chosen,
                   otherwise.to(chosen.scalar_type()));
}

at::Tensor fill_empty_rows(const at::Tensor& rows, const at::Tensor& lengths) {
  const bool can_look = lengths.is_cpu() && !may_be_replaced(lengths);
  if (lengths.numel() == 0 || (can_look && lengths.all().item<bool>())) return rows;
  const auto [most, longest] = lengths.max(0, /*keepdim=*/true);
  const at::Tensor donor = rows.detach().index_select(0, longest.to(rows.device()));
  return in_rows(lengths.gt(0), rows, in_rows(most.gt(0), donor, donor.new_zeros({})));
}

std::pair<int64_t, int64_t> bounds_of_lengths(const at::Tensor& lengths, int64_t steps) {
  if (!lengths.defined() || lengths.numel() == 0) return {steps, steps};
  if (cuda::is_capturing(lengths.device()) || may_be_replaced(lengths)) return {0, steps};
  const auto [shortest, longest] = lengths.cpu().aminmax();
  return {shortest.item<int64_t>(), longest.item<int64_t>()};
}

}  // namespace tenter::runtime
