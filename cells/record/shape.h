// What a symbol's shape means for one row of the batch.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/ArrayRef.h>
#include <c10/util/accumulate.h>

#include <optional>

#include "cells/ir/index_map.h"

namespace tenter::record {

// The batch may share its axis, as after view({-1, classes}). That axis is then [outer, batch,
// inner].
struct BatchAxis {
  // A batch of one row has none: no operation can mix it with another.
  static constexpr int64_t kNone = -1;

  int64_t dim = kNone;
  int64_t inner = 1;

  bool operator==(const BatchAxis&) const = default;
};

struct Shape {
  at::DimVector sizes;  // Of one row, so that of the batch's axis is divided by the batch.
  BatchAxis batch;

  int64_t rank() const { return std::ssize(sizes); }
  int64_t width() const { return c10::multiply_integers(sizes); }
  // As in place_view(), for a contiguous tensor.
  int64_t inner() const;
  // The axes from `first` to `last`, as one.
  ir::Along along(int64_t first, int64_t last) const;
  ir::Along along(int64_t dim) const { return along(dim, dim); }
  Shape resized(int64_t dim, int64_t size) const;
  Shape without(int64_t dim) const;
  // As ATen sees it.
  at::DimVector whole(int64_t batch_size) const;

  bool operator==(const Shape&) const = default;
};

// For a tensor that has those sizes, and the batch in axis `dim` alone or as its outer part.
Shape with_batch_in(at::IntArrayRef sizes, int64_t dim, int64_t batch);
// For one that only its sizes tell of: the first axis of the batch's size, or else of a multiple.
std::optional<Shape> guess_shape(at::IntArrayRef sizes, int64_t batch);

// Where the elements of a symbol's row lie among the columns of its storage.
struct Placement {
  Shape shape;
  at::DimVector strides;
  int64_t offset = 0;

  static Placement dense(Shape shape);
  // As it broadcasts to `sizes`.
  ir::IndexMap map(at::IntArrayRef sizes) const;
  ir::IndexMap map() const { return map(shape.sizes); }
};

// Whether its strides fall from each of these axes to the next, as far as it moves along them. The
// axes are those of a shape that it broadcasts to.
bool lies_in_order(const at::Tensor& tensor, at::IntArrayRef order);
// The same for its own axes from `first` on.
bool lies_in_order_from(const at::Tensor& tensor, int64_t first);

// For a view with ATen's strides, of a storage that is a contiguous [outer, batch, inner]. Nothing
// if the view splits, cuts or mixes the rows of the batch.
std::optional<Placement> place_view(at::IntArrayRef sizes, at::IntArrayRef strides, int64_t offset,
                                    int64_t batch, int64_t inner);

}  // namespace tenter::record
