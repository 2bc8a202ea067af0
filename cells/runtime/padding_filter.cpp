#include "cells/runtime/padding_filter.h"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <ranges>

namespace tenter::runtime {
namespace {

// For each place that the batch could have, a mask of the padding: an axis of its own, or the outer
// or inner part of one.
Tensors possible_paddings(const at::Tensor& gradient, const at::Tensor& running) {
  const at::Tensor padding = running.logical_not().to(gradient.device());
  Tensors own_axes;
  Tensors shared_axes;
  for (int64_t dim = 0; dim < gradient.dim(); ++dim) {
    const int64_t times = gradient.size(dim) / padding.size(0);
    if (times == 0 || times * padding.size(0) != gradient.size(dim)) continue;
    at::DimVector shape(gradient.dim(), 1);
    shape[dim] = -1;
    if (times == 1) {
      own_axes.push_back(padding.view(shape));
    } else {
      shared_axes.push_back(padding.repeat_interleave(times).view(shape));
      shared_axes.push_back(padding.repeat(times).view(shape));
    }
  }
  own_axes.insert(own_axes.end(), shared_axes.begin(), shared_axes.end());
  return own_axes;
}

// These give tensors, so that a GPU need not be waited for.
at::Tensor is_zero_in(const at::Tensor& mask, const at::Tensor& gradient) {
  return (gradient.eq(0) | mask.logical_not()).all();
}

at::Tensor is_zero_in_any(const Tensors& masks, const at::Tensor& gradient) {
  at::Tensor any = gradient.new_zeros({}, at::kBool);
  for (const at::Tensor& mask : masks) any = any | is_zero_in(mask, gradient);
  return any;
}

at::Tensor first_that_fits(const Tensors& masks, const at::Tensor& came) {
  at::Tensor chosen = came.new_zeros({}, at::kBool);
  for (const at::Tensor& mask : std::views::reverse(masks))
    chosen = mask.where(is_zero_in(mask, came), chosen);
  return chosen;
}

}  // namespace

Tensors PaddingFilter::operator()(Tensors outgoing, const Tensors& incoming) const {
  const auto is_plain = [](const at::Tensor& g) {
    return g.defined() && g.layout() == at::kStrided;
  };
  const Tensors given = outgoing;
  for (size_t i = 0; i < given.size(); ++i) {
    const at::Tensor& gradient = given[i];
    if (!is_plain(gradient) || !(follows_rows[i] || by_place || trains_all_arguments)) continue;
    const auto is_beside = [&](const at::Tensor& other) {
      return is_plain(other) && other.device() == gradient.device();
    };
    const auto is_alike = [&](const at::Tensor& other) {
      return is_beside(other) && other.sizes() == gradient.sizes();
    };
    const auto came = by_place ? incoming.begin() + static_cast<std::ptrdiff_t>(i)
                               : std::ranges::find_if(incoming, is_alike);
    if (came == incoming.end() || !is_alike(*came)) continue;

    const Tensors masks = possible_paddings(gradient, running);
    at::Tensor is_fine = is_zero_in_any(masks, gradient);
    // Beside a gradient that has kept its zeros, this one is rather a weight's.
    for (size_t k = 0; k < given.size() && !follows_rows[i] && !by_place; ++k) {
      if (is_beside(given[k]))
        is_fine = is_fine | is_zero_in_any(possible_paddings(given[k], running), given[k]);
    }
    outgoing[i] = gradient.masked_fill(first_that_fits(masks, *came) & is_fine.logical_not(), 0);
  }
  return outgoing;
}

}  // namespace tenter::runtime
