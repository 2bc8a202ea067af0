// One thread's share of the gradients of vectors and tables, which are summed over rows and steps.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <span>
#include <vector>

#include "cells/cpu/indexing.h"
#include "cells/cpu/packed_weight.h"
#include "cells/cpu/program.h"

namespace tenter::cpu {

// For a kAddOverRows. It sums in two levels, so that a long total does not swallow each small term.
template <class T>
class RowSum {
 public:
  static constexpr int kRecentTerms = 64;

  explicit RowSum(const SlotColumns& destination)
      : destination_(destination),
        padded_(round_up(destination.width, kColumnAlignment)),
        sums_(2 * padded_) {
    std::fill_n(recent(), padded_, T{0});
  }

  void add(const Kernels<T>& kernels, Matrix<T> rows, int64_t count) {
    kernels.add_rows(rows, count, destination_.width, recent());
    count_terms(kernels, 1);
  }

  // Machine code adds to this itself, in whole vectors, and then says how often.
  T* recent() const { return sums_.data(); }
  void count_terms(const Kernels<T>& kernels, int64_t terms) {
    terms_ += terms;
    if (terms_ < kRecentTerms) return;
    (has_earlier_ ? kernels.add : kernels.copy)({earlier()}, {recent()}, 1, padded_);
    std::fill_n(recent(), padded_, T{0});
    has_earlier_ = true;
    terms_ = 0;
  }

  void add_to(const Kernels<T>& kernels, std::span<const loops::Strided> slots) const {
    const Matrix<T> slot = matrix_in<T>(slots[destination_.slot]).at(0, destination_.first);
    kernels.add(slot, {recent()}, 1, destination_.width);
    if (has_earlier_) kernels.add(slot, {earlier()}, 1, destination_.width);
  }

 private:
  T* earlier() const { return sums_.data() + padded_; }

  SlotColumns destination_;
  int64_t padded_;
  Buffer<T> sums_;
  int64_t terms_ = 0;  // In recent().
  bool has_earlier_ = false;
};

// For a kAddAtIndex. It holds only the rows that were picked, since a table may be huge.
template <class T>
class TableSum {
 public:
  explicit TableSum(const Table& table) : table_(table) {}

  void add(const Kernels<T>& kernels, Matrix<T> values, Matrix<T> indices, int64_t rows,
           int64_t width) {
    const int64_t inner = table_.along.inner;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t pick = 0; pick < width / inner; ++pick) {
        const int64_t index = clamped_index(*indices.at(row, pick).data, table_.along.length);
        const auto [start, is_new] = starts_.try_emplace(index, sums_.size());
        if (is_new) sums_.resize(sums_.size() + inner);
        kernels.add({&sums_[start->second]}, values.at(row, pick * inner), 1, inner);
      }
    }
  }

  void add_to(const Kernels<T>& kernels, std::span<const loops::Strided> slots) {
    const int64_t inner = table_.along.inner;
    for (const auto& [index, start] : starts_) {
      kernels.add(matrix_in<T>(slots[table_.slot]).at(0, index * inner), {&sums_[start]}, 1, inner);
    }
  }

 private:
  Table table_;
  absl::flat_hash_map<int64_t, size_t> starts_;  // In sums_, by row of the table.
  std::vector<T> sums_;
};

}  // namespace tenter::cpu
