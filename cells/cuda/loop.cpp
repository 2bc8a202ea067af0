#include "cells/cuda/loop.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "cells/cuda/multiply.h"

namespace tenter::cuda {
namespace {

// The locals in global memory. The allocator keeps a freed block for the work that the stream has
// yet to do.
at::Tensor allocate_locals(const LoopLayout& layout, Call& call, const at::TensorOptions& bytes) {
  at::Tensor rows = at::empty({call.batch, layout.row_bytes()}, bytes);
  call.locals = static_cast<char*>(rows.mutable_data_ptr());
  return rows;
}

}  // namespace

void run_per_step(const Program& program, const LoopLayout& layout, at::TensorList weights,
                  const Target& target, Launcher& launcher, const at::TensorOptions& bytes) {
  const Loop& loop = program.loop;
  Call& call = launcher.call();
  const at::Tensor locals = allocate_locals(layout, call, bytes);
  std::vector<at::Tensor> matrices;
  for (const LocalLayout& local : layout.locals()) {
    matrices.push_back(
        locals.narrow(1, local.offset, int64_t{local.stride} * bytes_of(local.format))
            .view(dtype_of(local.format)));
  }

  // Launch by launch: capturing them as a graph would make other threads' work an error.
  launcher.launch_rows("enter", loop.enter);
  launcher.launch_rows("head", loop.head);
  for (call.step = 0; call.step < call.steps; ++call.step) {
    const at::Tensor* weight = weights.data();
    for (size_t i = 0; i < loop.stages.size(); ++i) {
      for (const MatrixProduct& product : loop.stages[i].products) {
        multiply(target, matrices[product.result], matrices[product.operand], *weight++);
      }
      if (i + 1 == loop.stages.size() && !loop.turn.empty() && call.step + 1 < call.steps) {
        launcher.launch_rows("turn", loop.turn);
      } else {
        launcher.launch_rows("stage" + std::to_string(i), loop.stages[i].rows);
      }
    }
  }
  launcher.launch_rows("leave", loop.leave);
}

void run_in_one_kernel(const LoopLaunch& launch, const LoopLayout& layout, Launcher& launcher,
                       const at::TensorOptions& bytes) {
  Call& call = launcher.call();
  at::Tensor locals;
  at::Tensor counter;
  if (launch.shape.cooperative) {
    locals = allocate_locals(layout, call, bytes);
    counter = at::zeros({sizeof(unsigned)}, bytes);
    call.counter = static_cast<unsigned*>(counter.mutable_data_ptr());
  }
  call.tile_rows = launch.tile_rows;
  launcher.launch("loop", launch.shape);
}

}  // namespace tenter::cuda
