#include "cells/record/comparison.h"

#include <ATen/ops/allclose.h>

#include <algorithm>
#include <bit>

namespace tenter::record {
namespace {

// On a GPU, a look would make the host wait. There the work that led to them has to agree.
bool same_values(const at::Tensor& a, const at::Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  if (a.sizes() != b.sizes() || a.dtype() != b.dtype()) return false;
  if (!a.is_cpu()) return true;
  if (a.const_data_ptr() == b.const_data_ptr() && a.strides() == b.strides()) return true;
  return at::allclose(a.detach(), b.detach(), /*rtol=*/0, /*atol=*/0, /*equal_nan=*/true);
}

uint64_t bits(double value) { return std::bit_cast<uint64_t>(value); }

}  // namespace

Comparison::Comparison(const Recurrence& recurrence, const Recording& first)
    : recurrence_(recurrence), first_(first) {
  for (const at::Tensor& tensor : first.captured) {
    const bool is_watched = tensor.defined() && tensor.is_cpu() && !tensor.requires_grad();
    untrained_.push_back(is_watched ? tensor.clone() : at::Tensor());
  }
}

void Comparison::expect_same(const Recording& later, bool is_last) const {
  const auto is_unchanged = [](const at::Tensor& copy, const at::Tensor& now) {
    return !copy.defined() || same_values(copy, now);
  };
  if (first_.graph == later.graph && first_.outputs == later.outputs &&
      first_.real_work == later.real_work &&
      std::ranges::equal(first_.scalars, later.scalars, {}, bits, bits) &&
      std::ranges::equal(first_.captured, later.captured, same_values) &&
      (!is_last || std::ranges::equal(untrained_, later.captured, is_unchanged))) {
    return;
  }
  throw DiffersEachTime(
      {__func__, __FILE__, __LINE__},
      c10::str("tenter: the step of ", recurrence_.name(),
               first_.hook_authors != 0 ? ", or a traced hook in it," : "",
               " does something else when it is called again, so it depends on state of its own.",
               kSideEffectRemedy));
}

}  // namespace tenter::record
