// The weights of one call's products. They are packed if the call repays that.
#pragma once

#include <vector>

#include "cells/cpu/packed_weight.h"
#include "cells/cpu/tiling.h"

namespace tenter::cpu {

template <class T>
class Weights {
 public:
  // All three must outlive this.
  Weights(const Program& program, const Tiling& tiling, const Arguments& arguments);

  // There are none of a weight that is not packed.
  const Strips<T>& strips(int index) const { return packed_[index].strips(); }

  // Sets the product's weight and strips itself, and shares it among the threads of a stage.
  void multiply(int index, Product<T> product) const;

 private:
  bool can_read_unpacked(const ProductWeight& weight) const;
  void multiply_unpacked(const ir::Weight& weight, const Product<T>& product) const;

  const Program& program_;
  const Tiling& tiling_;
  const Arguments& arguments_;
  const Kernels<T>& kernels_ = best_kernels<T>();
  std::vector<PackedWeight<T>> packed_;
};

}  // namespace tenter::cpu
