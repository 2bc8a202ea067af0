#include "cells/cuda/loop.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/zeros.h>

#include "cells/cuda/source.h"

namespace tenter::cuda {
namespace {

// The locals and the counter in global memory. The allocator keeps a freed block for the work that
// the stream has yet to do.
struct GlobalLocals {
  GlobalLocals(const LoopLayout& layout, Call& call, const at::TensorOptions& bytes)
      : rows(at::empty({call.batch, layout.row_bytes()}, bytes)),
        counter(at::zeros({sizeof(unsigned)}, bytes)) {
    call.locals = static_cast<char*>(rows.mutable_data_ptr());
    call.counter = static_cast<unsigned*>(counter.mutable_data_ptr());
  }

  at::Tensor matrix(const LocalLayout& local) const {
    return rows.narrow(1, local.offset, int64_t{local.stride} * bytes_of(local.format))
        .view(dtype_of(local.format));
  }

  at::Tensor rows;
  at::Tensor counter;
};

}  // namespace

void run_per_step(const Program& program, const LoopLayout& layout, at::TensorList weights,
                  Device& device, Launcher& launcher, const at::TensorOptions& bytes) {
  const Loop& loop = program.loop;
  Call& call = launcher.call();
  const GlobalLocals locals(layout, call, bytes);
  std::vector<at::Tensor> matrices;
  for (const LocalLayout& local : layout.locals()) matrices.push_back(locals.matrix(local));

  const auto run_step = [&](int step, bool is_last) {
    call.step = step;
    const at::Tensor* weight = weights.data();
    for (size_t i = 0; i < loop.stages.size(); ++i) {
      for (const MatrixProduct& product : loop.stages[i].products) {
        at::mm_out(matrices[product.result], matrices[product.operand], *weight++);
      }
      if (i + 1 == loop.stages.size() && !is_last) {
        launcher.launch_rows("turn", loop.turn);
      } else {
        launcher.launch_rows("stage" + std::to_string(i), loop.stages[i].rows);
      }
    }
  };

  launcher.launch_rows("enter", loop.enter);
  launcher.launch_rows("head", loop.head);
  device.repeat((call.steps - 1) / kStepsPerGraph, [&] {
    for (int step = 0; step < kStepsPerGraph; ++step) run_step(step, false);
    launcher.launch("advance", {});
  });
  const int left = ((call.steps - 1) % kStepsPerGraph) + 1;
  for (int step = 0; step < left; ++step) run_step(step, step + 1 == left);
  call.step = left;
  launcher.launch_rows("leave", loop.leave);
}

void run_in_one_kernel(const LoopLaunch& launch, const LoopLayout& layout, Launcher& launcher,
                       const at::TensorOptions& bytes) {
  std::optional<GlobalLocals> locals;
  if (launch.shape.cooperative) locals.emplace(layout, launcher.call(), bytes);
  launcher.call().tile_rows = launch.tile_rows;
  launcher.launch("loop", launch.shape);
}

}  // namespace tenter::cuda
