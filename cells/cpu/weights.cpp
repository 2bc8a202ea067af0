#include "cells/cpu/weights.h"

#include <algorithm>

namespace tenter::cpu {

template <class T>
Weights<T>::Weights(const Program& program, const Tiling& tiling, const Arguments& arguments)
    : program_(program), tiling_(tiling), arguments_(arguments) {
  std::vector<bool> in_loop(program.weights.size());
  for (const Stage& stage : program.stages(passes::Phase::kLoop)) {
    if (!stage.row_wise && stage.instructions[0].op == ir::Op::kProduct)
      in_loop[stage.instructions[0].index] = true;
  }
  packed_.reserve(program.weights.size());
  for (const ProductWeight& each : program.weights) {
    const ir::Weight& weight = each.weight;
    if (can_read_unpacked(each)) {
      packed_.emplace_back(weight, Strips<T>());
      continue;
    }
    const int64_t rows = tiling.band_rows * (in_loop[packed_.size()] ? 1 : tiling.chunk_steps);
    const int64_t width = program.target.weight_stride(weight.width_out());
    PackedWeight<T>& packed =
        each.is_unrolled
            ? packed_.emplace_back(weight, Strips<T>{nullptr, weight.width_in(), 1, width, width})
            : packed_.emplace_back(weight, rows);
    // Only threads that will read the weight pack it, which leaves it in their own caches.
    const int readers =
        worthwhile_threads(tiling.threads_per_stage, packed.strips().count, rows * packed.size());
    packed.read_from(arguments.slots, readers);
  }
}

template <class T>
bool Weights<T>::can_read_unpacked(const ProductWeight& weight) const {
  const auto has_vectors = [&](const ir::Weight::Block& block) {
    return arguments_.slots[block.slot].row == 1 || arguments_.slots[block.slot].column == 1;
  };
  return !repays_packing(arguments_) && !weight.is_unrolled &&
         std::ranges::all_of(weight.weight.blocks, has_vectors);
}

template <class T>
void Weights<T>::multiply(int index, Product<T> product) const {
  const PackedWeight<T>& packed = packed_[index];
  if (packed.strips().count == 0) return multiply_unpacked(program_.weights[index].weight, product);
  product.weight = &packed.strips();
  product.fetch_ahead = !tiling_.weights_cached;
  share(tiling_.threads_per_stage, packed.strips().count, product.rows * packed.size(),
        [&](int /*part*/, int64_t begin, int64_t end) {
          Product<T> part = product;
          part.first_strip = begin;
          part.end_strip = end;
          kernels_.multiply(part);
        });
}

template <class T>
void Weights<T>::multiply_unpacked(const ir::Weight& weight, const Product<T>& product) const {
  const int64_t rows = product.rows;
  const int64_t columns = weight.width_out();
  T zero = 0;
  if (product.addend.data != product.out.data) {
    kernels_.copy(product.out,
                  product.addend.data == nullptr ? Matrix<T>{&zero, 0, 0} : product.addend, rows,
                  columns);
  }
  share(tiling_.threads_per_stage, columns, rows * columns * weight.width_in(),
        [&](int /*part*/, int64_t begin, int64_t end) {
          for (int64_t offset = 0; const ir::Weight::Block& block : weight.blocks) {
            const Matrix<T> source = matrix_in<T>(arguments_.slots[block.slot]).at(block.first_row);
            const int64_t from = std::max(begin, offset);
            const int64_t to = std::min(end, offset + block.columns);
            if (weight.transposed) {
              kernels_.add_unpacked(product.out.at(0, begin), product.a.at(0, offset),
                                    source.transposed().at(0, begin), rows, block.columns,
                                    end - begin);
            } else if (from < to) {
              kernels_.add_unpacked(product.out.at(0, from), product.a, source.at(0, from - offset),
                                    rows, weight.rows, to - from);
            }
            offset += block.columns;
          }
        });
}

template class Weights<float>;
template class Weights<double>;

}  // namespace tenter::cpu
