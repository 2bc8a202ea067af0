#include "cells/ir/arrange.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ranges>

namespace tenter::ir {
namespace {

// An axis of a view, and its stride in the view's own row.
struct Placed {
  Axis axis;
  int own_stride;
};

// The axes that move, by the size of their strides, the smallest first.
std::vector<Placed> moving_axes(const IndexMap& map) {
  std::vector<Placed> axes;
  int own_stride = 1;
  for (const Axis& axis : std::views::reverse(map.axes())) {
    if (axis.stride == 0) continue;
    axes.push_back({axis, own_stride});
    own_stride *= axis.size;
  }
  std::ranges::stable_sort(axes, {}, [](const Placed& each) { return std::abs(each.axis.stride); });
  return axes;
}

}  // namespace

Expr filled(Builder& builder, double number, int width) {
  return builder.broadcast(builder.literal(number), width);
}

Expr spread(Expr value, Along along) {
  const auto [length, inner] = along;
  return value.builder->view(value, {0, {{value.width() / inner, inner}, {length, 0}, {inner, 1}}});
}

Expr narrow(Expr value, Along along, int first, int length) {
  return value.builder->view(value, {first * along.inner,
                                     {{along.outer(value.width()), along.length * along.inner},
                                      {length * along.inner, 1}}});
}

Expr flip(Expr value, Along along) {
  const auto [length, inner] = along;
  return value.builder->view(
      value, {(length - 1) * inner,
              {{along.outer(value.width()), length * inner}, {length, -inner}, {inner, 1}}});
}

Expr delay(Expr value, Along along, double number) {
  const Expr first = filled(*value.builder, number, value.width() / along.length);
  if (along.length == 1) return first;
  return value.builder->cat(std::array{first, narrow(value, along, 0, along.length - 1)},
                            along.outer(value.width()));
}

bool has_transpose(const IndexMap& map) {
  if (map.axes().size() < 2) return true;
  int extent = 1;
  for (const auto& [axis, own_stride] : moving_axes(map)) {
    if (std::abs(axis.stride) < extent) return false;
    extent += (axis.size - 1) * std::abs(axis.stride);
  }
  return true;
}

Expr transpose_view(Expr value, const IndexMap& map) {
  Builder& builder = *value.builder;
  int inner = 1;
  for (const Axis& axis : std::views::reverse(map.axes())) {
    if (axis.stride == 0) {
      value = builder.sum(value, {axis.size, inner});
    } else {
      inner *= axis.size;
    }
  }

  const std::vector<Placed> axes = moving_axes(map);
  Axes in_order;
  int offset = 0;
  for (const auto& [axis, own_stride] : axes) {
    if (axis.stride < 0) offset += (axis.size - 1) * own_stride;
    in_order.insert(in_order.begin(), {axis.size, axis.stride < 0 ? -own_stride : own_stride});
  }
  value = builder.view(value, {offset, in_order});

  int extent = 1;
  for (const auto& [axis, own_stride] : axes) {
    const int stride = std::abs(axis.stride);
    const int blocks = value.width() / extent;
    const int next_extent = extent + ((axis.size - 1) * stride);
    if (stride > extent) {
      value =
          builder.cat(std::array{value, filled(builder, 0, blocks * (stride - extent))}, blocks);
      value = narrow(value, {axis.size * stride, 1}, 0, next_extent);
    }
    extent = next_extent;
  }
  return value;
}

}  // namespace tenter::ir
