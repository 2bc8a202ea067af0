// A weight, or the sum that becomes its gradient, in the order that the product kernel reads it.
#pragma once

#include <algorithm>
#include <span>

#include "cells/cpu/copy.h"
#include "cells/cpu/memory.h"
#include "cells/cpu/threads.h"
#include "cells/graph/strided.h"

namespace tenter::cpu {

template <class T>
Matrix<T> matrix_in(const graph::Strided& slot, int64_t step = 0) {
  return {static_cast<T*>(slot.data) + (step * slot.step), slot.row, slot.column};
}

// Strips of columns, one after another, each row by row.
template <class T>
class Panels {
 public:
  // For products whose result has so many rows.
  Panels(const graph::Weight& weight, int64_t result_rows)
      : weight_(&weight),
        rows_(weight.width_in()),
        columns_(weight.width_out()),
        panel_columns_(best_kernels<T>().panel_columns(result_rows, columns_)),
        count_(divide_up(columns_, panel_columns_)),
        buffer_(size()) {}

  int64_t rows() const { return rows_; }
  int64_t count() const { return count_; }
  int64_t size() const { return rows_ * round_up(columns_, kColumnAlignment); }
  int64_t first_column(int64_t panel) const { return panel * panel_columns_; }
  int64_t columns(int64_t panel) const {
    return std::min(panel_columns_, columns_ - first_column(panel));
  }
  Matrix<T> operator[](int64_t panel) const {
    return {buffer_.data() + (first_column(panel) * rows_),
            round_up(columns(panel), kColumnAlignment)};
  }

  void clear() { std::fill_n(buffer_.data(), size(), T{0}); }

  void read_from(std::span<const graph::Strided> slots, int threads) {
    const int64_t last = count_ - 1;
    if (columns(last) != (*this)[last].row) {
      std::fill_n((*this)[last].data, rows_ * (*this)[last].row, T{0});
    }
    for_each_piece(slots, threads,
                   [](Matrix<T> packed, Matrix<T> slot, int64_t rows, int64_t columns) {
                     copy_matrix<Write::kAssign>(packed, slot, rows, columns);
                   });
  }

  void add_to(std::span<const graph::Strided> slots, int threads) const {
    for_each_piece(slots, threads,
                   [](Matrix<T> packed, Matrix<T> slot, int64_t rows, int64_t columns) {
                     copy_matrix<Write::kAdd>(slot, packed, rows, columns);
                   });
  }

 private:
  // Visits each overlap of a panel with a block of the weight.
  template <class Visitor>
  void for_each_piece(std::span<const graph::Strided> slots, int threads,
                      const Visitor& visit) const {
    share(threads, count_, size() * kWorkPerElement, [&](int /*part*/, int64_t begin, int64_t end) {
      for (int64_t panel = begin; panel < end; ++panel) {
        const int64_t left = first_column(panel);
        for (int64_t offset = 0; const graph::Weight::Block& block : weight_->blocks) {
          const Matrix<T> source = matrix_in<T>(slots[block.slot]).at(block.first_row);
          const int64_t from = std::max(left, offset);
          const int64_t to = std::min(left + columns(panel), offset + block.columns);
          if (weight_->transposed) {
            visit((*this)[panel].at(offset), source.transposed().at(0, left), block.columns,
                  columns(panel));
          } else if (from < to) {
            visit((*this)[panel].at(0, from - left), source.at(0, from - offset), rows_, to - from);
          }
          offset += block.columns;
        }
      }
    });
  }

  const graph::Weight* weight_;
  int64_t rows_;
  int64_t columns_;
  int64_t panel_columns_;
  int64_t count_;
  Buffer<T> buffer_;
};

}  // namespace tenter::cpu
