#include "cells/record/shape.h"

#include <c10/util/strides.h>

#include <algorithm>
#include <numeric>

namespace tenter::record {

int64_t Shape::inner() const {
  return batch.dim == BatchAxis::kNone ? width() : batch.inner * along(batch.dim).inner;
}

ir::Along Shape::along(int64_t first, int64_t last) const {
  const auto product = [&](int64_t begin, int64_t end) {
    return static_cast<int>(c10::multiply_integers(sizes.begin() + begin, sizes.begin() + end));
  };
  return sizes.empty() ? ir::Along()
                       : ir::Along{product(first, last + 1), product(last + 1, rank())};
}

Shape Shape::resized(int64_t dim, int64_t size) const {
  Shape other = *this;
  if (!sizes.empty()) other.sizes[dim] = size;
  return other;
}

Shape Shape::without(int64_t dim) const {
  Shape other = *this;
  if (!sizes.empty()) other.sizes.erase(other.sizes.begin() + dim);
  if (batch.dim > dim) --other.batch.dim;
  return other;
}

at::DimVector Shape::whole(int64_t batch_size) const {
  at::DimVector all = sizes;
  if (batch.dim != BatchAxis::kNone) all[batch.dim] *= batch_size;
  return all;
}

Shape with_batch_in(at::IntArrayRef sizes, int64_t dim, int64_t batch) {
  Shape shape{at::DimVector(sizes)};
  if (batch > 1) shape.batch = {dim, shape.sizes[dim] /= batch};
  return shape;
}

std::optional<Shape> guess_shape(at::IntArrayRef sizes, int64_t batch) {
  const auto* axis = std::ranges::find(sizes, batch);
  if (axis == sizes.end()) {
    axis = std::ranges::find_if(sizes, [&](int64_t size) { return size % batch == 0; });
  }
  if (axis == sizes.end() && batch > 1) return std::nullopt;
  return with_batch_in(sizes, axis - sizes.begin(), batch);
}

Placement Placement::dense(Shape shape) {
  at::DimVector strides = c10::contiguous_strides(shape.sizes);
  return {std::move(shape), std::move(strides)};
}

ir::IndexMap Placement::map(at::IntArrayRef sizes) const {
  absl::InlinedVector<ir::Axis, 6> axes;
  for (int64_t own = shape.rank() - std::ssize(sizes); const int64_t size : sizes) {
    const bool moves = own >= 0 && shape.sizes[own] > 1;
    axes.push_back({static_cast<int>(size), moves ? static_cast<int>(strides[own]) : 0});
    ++own;
  }
  return {static_cast<int>(offset), axes};
}

bool lies_in_order(const at::Tensor& tensor, at::IntArrayRef order) {
  int64_t last_stride = INT64_MAX;
  for (int64_t dim : order) {
    dim -= std::ssize(order) - tensor.dim();
    if (dim < 0 || tensor.size(dim) == 1 || tensor.stride(dim) == 0) continue;
    if (tensor.stride(dim) >= last_stride) return false;
    last_stride = tensor.stride(dim);
  }
  return true;
}

bool lies_in_order_from(const at::Tensor& tensor, int64_t first) {
  at::DimVector order(tensor.dim());
  std::iota(order.begin(), order.end(), 0);
  std::fill_n(order.begin(), first, -1);
  return lies_in_order(tensor, order);
}

// An axis stays inside a row's inner part, or steps over whole batches, or is the batch's own.
std::optional<Placement> place_view(at::IntArrayRef sizes, at::IntArrayRef strides, int64_t offset,
                                    int64_t batch, int64_t inner) {
  Placement place{{at::DimVector(sizes)}, at::DimVector(strides), offset};
  if (batch == 1) return place;
  const int64_t block = batch * inner;
  int64_t reach = offset % block;
  place.offset = (offset / block * inner) + reach;
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    const int64_t size = sizes[dim];
    const int64_t stride = strides[dim];
    if (size == 1 || stride == 0) continue;
    if (stride % block == 0) {
      place.strides[dim] /= batch;
    } else if (stride * (size - 1) < inner) {
      reach += stride * (size - 1);
    } else if (place.shape.batch.dim == BatchAxis::kNone && inner % stride == 0 &&
               size % (block / stride) == 0) {
      place.shape.batch = {dim, inner / stride};
      place.shape.sizes[dim] /= batch;
      reach += inner - stride;
    } else {
      return std::nullopt;
    }
  }
  if (place.shape.batch.dim == BatchAxis::kNone || reach >= inner) return std::nullopt;
  return place;
}

}  // namespace tenter::record
