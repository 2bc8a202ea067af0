// The call as one part of each row sees it. See partition.h.
#pragma once

#include <vector>

#include "cells/cpu/kernels.h"
#include "cells/cpu/memory.h"
#include "cells/cpu/run.h"

namespace tenter::cpu {

template <class T>
class Part {
 public:
  Part(const Partition& partition, const Arguments& whole, int index)
      : slots_(whole.slots.begin(), whole.slots.end()), arguments_(whole) {
    arguments_.slots = slots_;
    for (const auto [slot, width] : partition.divided)
      slots_[slot].data = matrix_in<T>(slots_[slot]).at(0, int64_t{index} * width).data;
    if (index == 0) return;
    for (const auto [slot, width] : partition.summed) {
      slots_[slot] = {terms_.emplace_back(whole.steps * whole.batch * width).data(),
                      whole.batch * width, width, 1};
    }
  }

  const Arguments& arguments() const { return arguments_; }

  void add_terms_to(const Partition& partition, const Arguments& whole) const {
    if (terms_.empty()) return;
    for (const auto [slot, width] : partition.summed) {
      for (int64_t step = 0; step < whole.steps; ++step) {
        best_kernels<T>().add(matrix_in<T>(whole.slots[slot], step),
                              matrix_in<T>(slots_[slot], step), whole.batch, width);
      }
    }
  }

 private:
  std::vector<loops::Strided> slots_;
  std::vector<Buffer<T>> terms_;
  Arguments arguments_;
};

template <class T>
std::vector<Part<T>> parts_of(const Partition& partition, const Arguments& whole) {
  std::vector<Part<T>> parts;
  parts.reserve(partition.parts);
  for (int index = 0; index < partition.parts; ++index) parts.emplace_back(partition, whole, index);
  return parts;
}

}  // namespace tenter::cpu
