// A weight, or the sum that becomes its gradient, in the order that the product kernel reads it.
#pragma once

#include <algorithm>
#include <span>

#include "cells/cpu/kernels.h"
#include "cells/cpu/memory.h"
#include "cells/cpu/threads.h"
#include "cells/ir/graph.h"
#include "cells/loops/strided.h"

namespace tenter::cpu {

template <class T>
Matrix<T> matrix_in(const loops::Strided& slot, int64_t step = 0) {
  return {static_cast<T*>(slot.data) + (step * slot.step), slot.row, slot.column};
}

template <class T>
class PackedWeight {
 public:
  PackedWeight(const ir::Weight& weight, const Strips<T>& cut)
      : weight_(&weight), strips_(cut), buffer_(size()) {
    strips_.data = buffer_.data();
  }
  // For products whose result has at most so many rows.
  PackedWeight(const ir::Weight& weight, int64_t result_rows)
      : PackedWeight(weight,
                     best_kernels<T>().cut(weight.width_in(), weight.width_out(), result_rows)) {}

  const Strips<T>& strips() const { return strips_; }
  int64_t size() const {
    return strips_.rows * (((strips_.count - 1) * strips_.width) + strips_.last_width);
  }

  void clear() { std::fill_n(buffer_.data(), size(), T{0}); }

  void read_from(std::span<const loops::Strided> slots, int threads) {
    if (size() != strips_.rows * weight_->width_out()) {
      std::fill(strips_[strips_.count - 1].data, buffer_.data() + size(), T{0});
    }
    for_each_piece(slots, threads, best_kernels<T>().copy);
  }

  void add_to(std::span<const loops::Strided> slots, int threads) const {
    for_each_piece(
        slots, threads,
        [add = best_kernels<T>().add](Matrix<T> packed, Matrix<T> slot, int64_t rows,
                                      int64_t columns) { add(slot, packed, rows, columns); });
  }

 private:
  // Visits each overlap of a strip with a block of the weight.
  template <class Visitor>
  void for_each_piece(std::span<const loops::Strided> slots, int threads,
                      const Visitor& visit) const {
    const int64_t columns = weight_->width_out();
    share(threads, strips_.count, size() * kWorkPerElement,
          [&](int /*part*/, int64_t begin, int64_t end) {
            for (int64_t strip = begin; strip < end; ++strip) {
              const int64_t left = strip * strips_.width;
              const int64_t right = std::min(left + strips_.width, columns);
              for (int64_t offset = 0; const ir::Weight::Block& block : weight_->blocks) {
                const Matrix<T> source = matrix_in<T>(slots[block.slot]).at(block.first_row);
                const int64_t from = std::max(left, offset);
                const int64_t to = std::min(right, offset + block.columns);
                if (weight_->transposed) {
                  visit(strips_[strip].at(offset), source.transposed().at(0, left), block.columns,
                        right - left);
                } else if (from < to) {
                  visit(strips_[strip].at(0, from - left), source.at(0, from - offset),
                        strips_.rows, to - from);
                }
                offset += block.columns;
              }
            }
          });
  }

  const ir::Weight* weight_;
  Strips<T> strips_;
  Buffer<T> buffer_;
};

}  // namespace tenter::cpu
