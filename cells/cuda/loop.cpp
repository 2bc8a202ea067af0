#include "cells/cuda/loop.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "cells/cuda/loop_layout.h"
#include "cells/cuda/multiply.h"

namespace tenter::cuda {
namespace {

// The allocator keeps a freed block for the work that the stream has yet to do.
char* bytes_in(const at::Tensor& memory) { return static_cast<char*>(memory.mutable_data_ptr()); }

}  // namespace

void run_per_step(const Program& program, at::TensorList weights, const Target& target,
                  Launcher& launcher, const at::TensorOptions& bytes) {
  const Loop& loop = program.loop;
  Call& call = launcher.call();
  const LoopLayout layout(program, Schedule::kPerStep, target.product, target.device->properties());
  const at::Tensor locals = at::empty({call.batch, layout.row_bytes()}, bytes);
  call.locals = bytes_in(locals);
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

void run_in_one_kernel(const LoopLaunch& launch, Launcher& launcher,
                       const at::TensorOptions& bytes) {
  Call& call = launcher.call();
  call.tile_rows = launch.tile_rows;
  if (!launch.shape.cooperative) return launcher.launch("loop", launch.shape);

  const at::Tensor locals = at::empty({launch.local_bytes}, bytes);
  call.locals = bytes_in(locals);
  for (call.first_row = 0; call.first_row < call.batch; call.first_row += launch.launch_rows) {
    const at::Tensor zeroed = at::zeros({launch.zeroed_bytes}, bytes);
    call.zeroed = bytes_in(zeroed);
    launcher.launch("loop", launch.shape);
  }
}

}  // namespace tenter::cuda
