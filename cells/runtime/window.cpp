#include "cells/runtime/window.h"

#include <ATen/ops/_foreach_zero.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include <cstring>

#include "cells/runtime/backend.h"
#include "cells/runtime/large_blocks.h"

namespace tenter::runtime {
namespace {

at::Tensor on_huge_pages(at::Tensor fresh) {
  if (!fresh.is_cpu() || fresh.nbytes() < kSmallestLargeBlock) return fresh;
  fresh.storage().set_data_ptr_noswap({nullptr, at::kCPU});
  fresh.storage().set_data_ptr_noswap(allocate_large_block(fresh.nbytes()));
  return fresh;
}

int64_t history_steps(const passes::SavedValue& value, int64_t steps) {
  return value.state == ir::kNoNode ? steps : steps + 1;
}

}  // namespace

at::Tensor allocate(const Launch& launch, at::IntArrayRef sizes, at::ScalarType dtype) {
  return on_huge_pages(at::empty(sizes, at::device(launch.device).dtype(dtype)));
}

at::Tensor allocate_like(const at::Tensor& tensor) { return on_huge_pages(at::empty_like(tensor)); }

void fill_with_zeros(at::TensorList allocated) {
  if (!allocated.empty() && !allocated[0].is_cpu())
    return at::_foreach_zero_(allocated);  // One launch.
  for (const at::Tensor& tensor : allocated) {
    if (tensor.nbytes() >= kSmallestLargeBlock || tensor.numel() == 0) {
      tensor.zero_();
    } else {
      // LibTorch would share this between threads, and leave half of it in another core's cache.
      std::memset(tensor.mutable_data_ptr(), 0, tensor.nbytes());
    }
  }
}

Tensors allocate_saved(const Launch& launch, int64_t steps) {
  Tensors saved;
  for (const passes::SavedValue& value : launch.step->forward(launch.wanted).saved) {
    saved.push_back(allocate(
        launch,
        {history_steps(value, steps), launch.batch, launch.step->optimized()[value.node].width},
        launch.real_dtype()));
  }
  return saved;
}

Window::Window(const Launch& launch, Steps steps, const Tensors& arguments, at::TensorList saved)
    : launch_(launch),
      steps_(steps),
      lengths_(launch.lengths),
      slots_{.batch = launch.batch, .device = launch.device} {
  const ir::Signature& signature = launch.signature();
  const int64_t count = steps.count();
  if (lengths_.defined() && count < launch.steps)
    lengths_ = lengths_.sub(steps.begin).clamp(0, count);
  bind_histories(saved);
  for (int slot = 0; slot < signature.size(); ++slot) bind(slot, arguments[slot]);
}

void Window::bind_histories(at::TensorList saved) {
  const ir::Signature& signature = launch_.signature();
  const int64_t count = steps_.count();
  slots_.tensors.resize(signature.slot_count(static_cast<int>(saved.size())));
  for (int i = 0; const at::Tensor& room : saved) {
    const int64_t length = history_steps(launch_.step->forward(launch_.wanted).saved[i], count);
    const at::Tensor& history =
        saved_.emplace_back(room.size(0) == length ? room : room.narrow(0, 0, length));
    if (length == count) {
      slots_.tensors[signature.saved(i++)] = history;
      continue;
    }
    slots_.tensors[signature.saved_before(i)] = history.narrow(0, launch_.reverse ? 1 : 0, count);
    slots_.tensors[signature.saved(i++)] = history.narrow(0, launch_.reverse ? 0 : 1, count);
  }
}

void Window::bind(int slot, const at::Tensor& tensor) {
  const bool is_part = steps_.count() < launch_.steps && tensor.defined() && tensor.dim() == 3;
  slots_.tensors[slot] = is_part ? tensor.narrow(0, steps_.begin, steps_.count()) : tensor;
}

void Window::run(const Pass& pass, Steps part) {
  backend_of(launch_).run(launch_, pass, slots_, part, lengths_);
}

void Window::run_forward(const Pass& pass) {
  run(pass, {0, steps_.count(), launch_.reverse});
  if (saved_.empty()) return;
  // The first state goes where each row's first step looks for the state before it.
  for (size_t i = 0;
       const passes::SavedValue& value : launch_.step->forward(launch_.wanted).saved) {
    const at::Tensor& history = saved_[i++];
    if (value.state == ir::kNoNode) continue;
    const at::Tensor& state = slots_.tensors[launch_.step->optimized()[value.state].index];
    if (launch_.reverse && lengths_.defined()) {
      history.scatter_(0, lengths_.view({1, -1, 1}).expand({1, -1, history.size(2)}),
                       state.to(history.scalar_type()).unsqueeze(0));
    } else {
      history.select(0, launch_.reverse ? -1 : 0).copy_(state);
    }
  }
}

bool Window::run_round_trip(const Pass& forward, const Pass& backward) {
  const Steps all{0, steps_.count(), launch_.reverse};
  const size_t histories = launch_.step->forward(launch_.wanted).saved.size();
  slots_.tensors.resize(launch_.signature().slot_count(static_cast<int>(histories)));
  return !lengths_.defined() &&
         backend_of(launch_).run_round_trip(launch_, forward, backward, slots_, all);
}

}  // namespace tenter::runtime
