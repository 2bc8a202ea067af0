// Which column of a value each column of a view reads: a strided layout within one row.
#pragma once

#include <absl/container/inlined_vector.h>
#include <tenter/export.h>

#include <optional>
#include <span>
#include <utility>

namespace tenter::ir {

struct Axis {
  int size = 1;
  int stride = 0;  // 0 repeats a column, and a negative one goes backwards.

  bool operator==(const Axis&) const = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Axis& axis) {
    return Hash::combine(std::move(hash), axis.size, axis.stride);
  }
};

using Axes = absl::InlinedVector<Axis, 3>;

// Equal maps have one form: no axis has size 1, and no two neighbours could be one.
class TENTER_API IndexMap {
 public:
  IndexMap() = default;
  // `axes` come outermost first.
  IndexMap(int offset, std::span<const Axis> axes);
  IndexMap(int offset, std::initializer_list<Axis> axes)
      : IndexMap(offset, std::span(axes.begin(), axes.size())) {}

  int offset() const { return offset_; }
  const Axes& axes() const { return axes_; }
  int width() const;
  int lowest() const;
  int highest() const;

  // Whether it reads neighbouring columns, from left to right.
  bool is_slice() const { return axes_.empty() || (axes_.size() == 1 && axes_[0].stride == 1); }
  // Whether it reads one column several times.
  bool is_broadcast() const { return axes_.size() == 1 && axes_[0].stride == 0; }

  IndexMap shifted(int columns) const { return {offset_ + columns, axes_}; }
  // The one map that reads what this one would read from a view by `inner`, if there is one.
  std::optional<IndexMap> through(const IndexMap& inner) const;

  bool operator==(const IndexMap&) const = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const IndexMap& map) {
    return Hash::combine(std::move(hash), map.offset_, map.axes_);
  }

 private:
  int offset_ = 0;
  Axes axes_;
};

// One axis of a row, which is then [outer, length, inner].
struct Along {
  int length = 1;
  int inner = 1;

  int outer(int width) const { return width / (length * inner); }

  bool operator==(const Along&) const = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Along& along) {
    return Hash::combine(std::move(hash), along.length, along.inner);
  }
};

}  // namespace tenter::ir
