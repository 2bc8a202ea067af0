// Every product of two tensors. With a weight it becomes the graph's product, which has kernels of
// its own. Any other is a multiplication and a sum.
#include <algorithm>

#include "cells/record/rules.h"

namespace tenter::record {
namespace {

// Each vector of a row is a product node of its own, which only a few or large ones repay.
constexpr int64_t kMaxVectors = 64;
constexpr int64_t kMinWeightOfSeveralVectors = 256;

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

int64_t axis_of(const Labels& labels, int label) {
  return std::ranges::find(labels, label) - labels.begin();
}

Labels joined(Labels first, const Labels& second, const Labels& third = {}) {
  first.append(second);
  first.append(third);
  return first;
}

// With its axes in `order`, and one of size 1 for each label there that it lacks.
at::Tensor arranged(at::Tensor x, const Labels& labels, const Labels& order) {
  at::DimVector axes;
  for (const int label : order) {
    if (has(labels, label)) axes.push_back(axis_of(labels, label));
  }
  if (!std::ranges::is_sorted(axes)) x = x.permute(axes);
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) {
    if (!has(labels, order[axis])) x = x.unsqueeze(axis);
  }
  return x;
}

struct Factor {
  at::Tensor tensor;
  Labels labels;

  int64_t size(int label) const { return tensor.size(axis_of(labels, label)); }
  int64_t size(const Labels& some) const {
    int64_t product = 1;
    for (const int label : some) product *= size(label);
    return product;
  }

  // Takes diagonals, sums what nothing else has, and drops what only broadcasts.
  void simplify(const Factor& other, const Labels& result) {
    for (int64_t axis = std::ssize(labels) - 1; axis >= 0; --axis) {
      const int label = labels[axis];
      const int64_t first = axis_of(labels, label);
      if (first < axis) {
        tensor = tensor.diagonal(0, first, axis).movedim(-1, first);
      } else if (!has(other.labels, label) && !has(result, label)) {
        tensor = tensor.sum(axis, /*keepdim=*/false, tensor.scalar_type());
      } else if (has(other.labels, label) && tensor.size(axis) == 1 && other.size(label) > 1) {
        tensor = tensor.squeeze(axis);
      } else {
        continue;
      }
      labels.erase(labels.begin() + axis);
    }
  }
};

// Undefined if it is no product with a weight.
at::Tensor with_weight(OperatorCall& call, const Factor& x, const Factor& weight,
                       const Labels& result) {
  Tracer& tracer = call.tracer();
  if (!x.tensor.is_floating_point() || tracer.is_symbol(weight.tensor)) return {};
  const BatchAxis batch = tracer.shape_of(x.tensor).batch;
  if (batch.dim != BatchAxis::kNone && has(weight.labels, x.labels[batch.dim])) return {};
  Labels heads;
  Labels vectors;
  Labels depth;
  Labels columns;
  for (const int label : x.labels) {
    Labels& shared = has(result, label) ? heads : depth;
    (has(weight.labels, label) ? shared : vectors).push_back(label);
  }
  std::ranges::copy_if(weight.labels, std::back_inserter(columns),
                       [&](int label) { return !has(x.labels, label); });
  const int64_t head_count = x.size(heads);
  const int64_t count = head_count * x.size(vectors) / tracer.batch();
  const int64_t rows = x.size(depth);
  const int64_t width = weight.size(columns);
  const bool repays = count <= kMaxVectors && rows * width >= kMinWeightOfSeveralVectors;
  if (depth.empty() || (count > 1 && !repays && count * rows * width <= Tracer::kMaxWidth))
    return {};
  if (!tracer.multiplies(x.tensor.scalar_type())) call.refuse("in mixed dtypes");

  // The heads' matrices are bands of one.
  at::Tensor matrix = arranged(weight.tensor, weight.labels, joined(heads, depth, columns));
  if (!heads.empty() || depth.size() != 1 || columns.size() != 1) {
    matrix = matrix.reshape({head_count * rows, width});
  }
  const int slot = tracer.weight(matrix);
  const at::Tensor operand = arranged(x.tensor, x.labels, joined(heads, vectors, depth));
  const ir::Expr row = tracer.read(operand);
  tracer.checked_width(count * width);
  std::vector<ir::Expr> products;
  for (int64_t i = 0; i < count; ++i) {
    const ir::Weight::Block band{slot, static_cast<int>(i / (count / head_count) * rows),
                                 static_cast<int>(width)};
    products.push_back(call.builder().product(
        call.builder().slice(row, static_cast<int>(i * rows), static_cast<int>(rows)),
        {.rows = static_cast<int>(rows), .blocks = {band}}));
    tracer.checked_width(width);
  }
  Shape shape = tracer.shape_of(operand);
  shape.sizes.resize(heads.size() + vectors.size());
  for (const int label : columns) shape.sizes.push_back(weight.size(label));
  return arranged(tracer.make(call.builder().cat(products), shape, x.tensor.scalar_type()),
                  joined(heads, vectors, columns), result);
}

// In the order of the larger factor, which is then read as it lies.
at::Tensor multiplied_and_summed(const Factor& a, const Factor& b, const Labels& result) {
  const bool swap = b.tensor.numel() > a.tensor.numel();
  Labels order = (swap ? b : a).labels;
  int64_t position = 0;
  for (const int label : (swap ? a : b).labels) {
    if (!has(order, label)) order.insert(order.begin() + position, label);
    position = axis_of(order, label) + 1;
  }
  Labels kept;
  at::DimVector summed;
  for (const int label : order) {
    has(result, label) ? kept.push_back(label) : summed.push_back(axis_of(order, label));
  }
  if (summed.empty()) kept = order = result;
  at::Tensor terms = arranged(a.tensor, a.labels, order) * arranged(b.tensor, b.labels, order);
  if (!summed.empty()) terms = terms.sum(summed, /*keepdim=*/false, terms.scalar_type());
  return arranged(terms, kept, result);
}

// NOLINTNEXTLINE(misc-no-recursion): once, for the real parts.
at::Tensor complex_product(OperatorCall& call, const Factor& a, const Factor& b,
                           const Labels& result) {
  // NOLINTNEXTLINE(misc-no-recursion)
  const auto part = [&](const at::Tensor& x, const at::Tensor& y) {
    return contract(call, x, a.labels, y, b.labels, result);
  };
  const at::Tensor a_real = at::real(a.tensor);
  const at::Tensor b_real = at::real(b.tensor);
  const at::Tensor a_imaginary = at::imag(a.tensor).resolve_neg();
  const at::Tensor b_imaginary = at::imag(b.tensor).resolve_neg();
  const at::Tensor real = part(a_real, b_real) - part(a_imaginary, b_imaginary);
  return at::complex(real, part(a_real, b_imaginary) + part(a_imaginary, b_real));
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion)
at::Tensor contract(OperatorCall& call, at::Tensor a, Labels a_labels, at::Tensor b,
                    Labels b_labels, const Labels& result) {
  Tracer& tracer = call.tracer();
  if (a.scalar_type() != b.scalar_type() || a.scalar_type() == at::kBool)
    call.refuse("in these dtypes");
  Factor first{std::move(a), std::move(a_labels)};
  Factor second{std::move(b), std::move(b_labels)};
  if (first.tensor.is_complex()) return complex_product(call, first, second, result);
  if (!tracer.is_symbol(first.tensor)) std::swap(first, second);
  first.simplify(second, result);
  second.simplify(first, result);
  first.simplify(second, result);
  for (const int label : first.labels) {
    if (has(second.labels, label) && first.size(label) != second.size(label)) {
      tracer.reject_width(second.size(label), first.size(label), "a product");
    }
  }
  at::Tensor product;
  if (tracer.is_symbol(first.tensor)) product = with_weight(call, first, second, result);
  if (!product.defined()) product = multiplied_and_summed(first, second, result);
  // As LibTorch's products are, whatever their operands.
  const bool is_settled =
      !tracer.is_symbol(product) || tracer.symbols().layout_of(product) == Layout::kKnown;
  if (product.is_contiguous() && is_settled) return product;
  if (!tracer.is_symbol(product)) return product.contiguous();
  return tracer.make(tracer.read(product), tracer.shape_of(product), product.scalar_type());
}

}  // namespace tenter::record
