#include "cells/cuda/runner.h"

#include <ATen/ops/_index_put_impl.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "cells/cuda/loop.h"
#include "cells/cuda/multiply.h"
#include "cells/cuda/register_loop.h"
#include "cells/ir/arithmetic.h"

namespace tenter::cuda {
namespace {

// Kernels count the steps of a chunk in an int.
constexpr int64_t kMaxChunkSteps = int64_t{1} << 30U;
constexpr int64_t kMaxCursorStride = std::numeric_limits<int>::max();

// A short call has time for few views, and most of these would be of the whole.
at::Tensor part_of(const at::Tensor& whole, int64_t first, int64_t count) {
  return count == whole.size(0) ? whole : whole.narrow(0, first, count);
}

class Runner {
 public:
  Runner(const Program& program, const Loaded& loaded, const std::optional<LoopLaunch>& one_kernel,
         const Target& target, const SlotTensors& slots, std::span<const double> scalars)
      : program_(program),
        loaded_(loaded),
        one_kernel_(one_kernel),
        target_(target),
        slots_(slots),
        scalars_(scalars.first(program_.scalars)) {}

  void run(Steps steps, bool resumes) {
    for (const auto* stages :
         {&program_.setup, &program_.before, &program_.loop.stages, &program_.after}) {
      for (const Stage& stage : *stages) {
        for (const MatrixProduct& product : stage.products) {
          weights_[stages].push_back(matrix_of(product.weight));
        }
      }
    }
    int64_t step_bytes = 1;
    int64_t most = kMaxChunkSteps;
    for (size_t i = 0; i < program_.arrays.size(); ++i) {
      const Array& array = program_.arrays[i];
      if (!array.per_step) continue;
      if (has_cursors() && slots_.batch * array.width > kMaxCursorStride) most = 1;
      if (array.slot != Array::kScratch && !needs_copy(slot(array.slot))) continue;
      step_bytes += slots_.batch * array.width * bytes_of(loaded_.variant.arrays[i]);
    }
    most = std::max<int64_t>(1, std::min(most, target_.chunk_bytes / step_bytes));
    const int64_t chunk = ir::divide_up(steps.count(), ir::divide_up(steps.count(), most));
    for (int64_t done = 0; done < steps.count(); done += chunk) {
      run_chunk(steps.part(done, std::min(chunk, steps.count() - done)), resumes || done > 0);
    }
  }

 private:
  bool has_cursors() const { return one_kernel_ && program_.registers; }

  // Kernels take a row's columns to be neighbours, so that one of them serves every layout. A
  // cursor also has to reach the next step with an int. Where a contiguous tensor's is too far for
  // that, run() takes one step at a time.
  bool needs_copy(const at::Tensor& tensor) const {
    if (tensor.size(-1) > 1 && tensor.stride(-1) != 1) return true;
    return has_cursors() && tensor.dim() == 3 && !tensor.is_contiguous() &&
           tensor.stride(0) > kMaxCursorStride;
  }

  const at::Tensor& slot(int index) const { return slots_.tensors[index]; }
  at::TensorOptions options(at::ScalarType dtype) const {
    return at::device(slots_.device).dtype(dtype);
  }

  // A view if there is one block: cuBLAS takes either order of its axes as it is.
  at::Tensor matrix_of(const ir::Weight& weight) const {
    std::vector<at::Tensor> blocks;
    blocks.reserve(weight.blocks.size());
    for (const ir::Weight::Block& block : weight.blocks) {
      blocks.push_back(part_of(slot(block.slot), block.first_row, weight.rows));
    }
    const at::Tensor matrix = blocks.size() == 1 ? blocks[0] : at::cat(blocks, 1);
    return weight.transposed ? matrix.t() : matrix;
  }

  static at::Tensor as_matrix(const at::Tensor& array) {
    return array.dim() == 1 ? array.unsqueeze(0) : array.flatten(0, 1);
  }

  // All rows of the chunk, in the weights' dtype.
  at::Tensor rows_of(int array) const {
    return as_matrix(arrays_[array].to(dtype_of(target_.product)));
  }

  // Scratch of one row holds what the setup computes, and serves all chunks.
  at::Tensor scratch(int index, int64_t steps) {
    const Array& array = program_.arrays[index];
    const at::TensorOptions like = options(dtype_of(loaded_.variant.arrays[index]));
    if (array.per_step) return at::empty({steps, slots_.batch, array.width}, like);
    if (array.summed) return at::zeros({slots_.batch, array.width}, like);
    at::Tensor& row = setup_rows_[index];
    if (!row.defined()) row = at::empty({array.width}, like);
    return row;
  }

  // Copies those that the loop would write over.
  void keep_first_states(bool resumes) {
    const std::vector<RegisterLoop::StateArrays>& states = program_.registers->states;
    for (const RegisterLoop::StateArrays& state : states) {
      at::Tensor& first = arrays_[resumes ? state.resumed : state.first];
      const auto is_first = [&](int last) { return arrays_[last].is_alias_of(first); };
      if (std::ranges::any_of(states, is_first, &RegisterLoop::StateArrays::last)) {
        first = first.clone();
      }
    }
  }

  void run_chunk(Steps steps, bool resumes) {
    arrays_.clear();
    std::vector<std::pair<at::Tensor, at::Tensor>> to_copy_back;
    for (const Array& array : program_.arrays) {
      if (array.slot == Array::kScratch) {
        arrays_.push_back(scratch(static_cast<int>(arrays_.size()), steps.count()));
      } else {
        const at::Tensor& whole = slot(array.slot);
        const at::Tensor part = array.per_step ? part_of(whole, steps.begin, steps.count()) : whole;
        arrays_.push_back(needs_copy(whole) ? part.contiguous() : part);
        if (array.written && needs_copy(whole)) to_copy_back.emplace_back(part, arrays_.back());
      }
    }
    if (one_kernel_ && one_kernel_->rereads_state) keep_first_states(resumes);
    std::vector<loops::Strided> views;
    const std::vector<at::Tensor>& loop_weights = weights_[&program_.loop.stages];
    views.reserve(arrays_.size() + loop_weights.size());
    for (const at::Tensor& array : arrays_) {
      views.push_back(strided(array, {0, steps.count(), steps.reverse}));
    }
    for (const at::Tensor& weight : loop_weights) views.push_back(strided(weight));
    Launcher launcher(*loaded_.kernels,
                      {.batch = slots_.batch,
                       .steps = static_cast<int>(steps.count()),
                       .resumes = resumes ? 1 : 0},
                      views, scalars_);

    if (!program_.setup.empty() && !std::exchange(is_set_up_, true)) {
      Launcher on_one_row(*loaded_.kernels, {.batch = 1, .steps = 1}, views, scalars_);
      run_stages("setup", program_.setup, on_one_row);
    }
    run_stages("before", program_.before, launcher);
    if (one_kernel_) {
      run_in_one_kernel(*one_kernel_, launcher, options(at::kByte));
    } else if (!program_.loop.stages.empty()) {
      run_per_step(program_, loop_weights, target_, launcher, options(at::kByte));
    }
    run_stages("after", program_.after, launcher);
    add_sums();
    for (const auto& [part, dense] : to_copy_back) part.copy_(dense);
  }

  void run_stages(const char* phase, const std::vector<Stage>& stages, Launcher& launcher) {
    const at::Tensor* weight = weights_[&stages].data();
    for (size_t i = 0; i < stages.size(); ++i) {
      for (const MatrixProduct& product : stages[i].products) {
        multiply(target_, as_matrix(arrays_[product.result]), rows_of(product.operand), *weight++);
      }
      launcher.launch_rows(phase + std::to_string(i), stages[i].rows, launcher.call().steps);
    }
  }

  void add_sums() const {
    for (const OuterSum& sum : program_.outer_sums) {
      multiply(target_, matrix_of(sum.weight), rows_of(sum.left).t(), rows_of(sum.right),
               /*accumulate=*/true);
    }
    const at::ScalarType real = dtype_of(real_format(target_.product));
    std::map<std::pair<int, int64_t>, at::Tensor> totals;  // Two biases often share one.
    for (const RowSum& sum : program_.row_sums) {
      const at::Tensor& result = slot(sum.slot);
      const at::Tensor& array = arrays_[sum.array];
      const at::Tensor terms = program_.arrays[sum.array].summed ? array.unsqueeze(0) : array;
      at::Tensor& total = totals[{sum.array, result.dim()}];
      if (!total.defined()) {
        const auto axes = result.dim() == 1 ? std::vector<int64_t>{0, 1} : std::vector<int64_t>{0};
        total = terms.sum(axes, /*keepdim=*/false, real);
      }
      result.add_(total);
    }
    for (const IndexedSum& sum : program_.indexed_sums) add_at_indices(sum);
  }

  // On a GPU, index_put_ sorts the indices where index_add_ would use atomics, so its bits repeat.
  void add_at_indices(const IndexedSum& sum) const {
    at::Tensor table = slot(sum.slot).unflatten(0, {-1, sum.inner});
    const at::Tensor places = places_along(arrays_[sum.indices].flatten(), table.size(0));
    const at::Tensor values = arrays_[sum.values].reshape({-1, sum.inner}).to(table.scalar_type());
    at::_index_put_impl_(table, c10::List<std::optional<at::Tensor>>({places}), values,
                         /*accumulate=*/true, /*unsafe=*/true);
  }

  const Program& program_;
  const Loaded& loaded_;
  std::optional<LoopLaunch> one_kernel_;
  const Target& target_;
  const SlotTensors& slots_;
  std::span<const double> scalars_;
  std::map<const std::vector<Stage>*, std::vector<at::Tensor>> weights_;
  std::vector<at::Tensor> arrays_;
  std::map<int, at::Tensor> setup_rows_;  // By array.
  bool is_set_up_ = false;
};

}  // namespace

at::Tensor places_along(const at::Tensor& indices, int64_t length) {
  // A narrower type would round the last place, perhaps upwards.
  return indices.to(at::kDouble).nan_to_num(0).clamp(0, length - 1).to(at::kLong);
}

void run_loaded(const Program& program, const Loaded& loaded,
                const std::optional<LoopLaunch>& one_kernel, const Target& target,
                const SlotTensors& slots, std::span<const double> scalars, Steps steps,
                bool resumes) {
  Runner(program, loaded, one_kernel, target, slots, scalars).run(steps, resumes);
}

}  // namespace tenter::cuda
