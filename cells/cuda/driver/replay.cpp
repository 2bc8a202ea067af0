#include "cells/cuda/driver/replay.h"

#include <absl/cleanup/cleanup.h>

#include "cells/cuda/driver/api.h"

namespace tenter::cuda {
namespace {

// Below this, too few rounds are left to repay capturing and instantiating.
constexpr int64_t kMinRounds = 5;

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status{};
  TENTER_CUDA(cuStreamIsCapturing, stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

CUgraph capture(CUstream stream, absl::FunctionRef<void()> launches) {
  CUgraph graph = nullptr;
  TENTER_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  absl::Cleanup abandon = [&] {
    TENTER_CUDA_CLEANUP(cuStreamEndCapture, stream, &graph);
    if (graph != nullptr) TENTER_CUDA_CLEANUP(cuGraphDestroy, graph);
  };
  launches();
  std::move(abandon).Cancel();
  TENTER_CUDA(cuStreamEndCapture, stream, &graph);
  return graph;
}

}  // namespace

void Replayer::repeat(int64_t count, absl::FunctionRef<void()> launches) {
  CUstream callers = current_stream(device_);
  // Inside the user's own capture, the launches become part of that graph.
  if (count < kMinRounds || is_capturing(callers)) {
    for (int64_t round = 0; round < count; ++round) launches();
    return;
  }

  const std::scoped_lock lock(mutex_);
  if (stream_ == nullptr) TENTER_CUDA(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
  if (event_ == nullptr) TENTER_CUDA(cuEventCreate, &event_, CU_EVENT_DISABLE_TIMING);
  make_wait(stream_, callers);
  try {
    replay(count, launches);
  } catch (...) {
    make_wait(callers, stream_);  // The caller is about to free what the first round still uses.
    throw;
  }
  make_wait(callers, stream_);
}

void Replayer::make_wait(CUstream waiting, CUstream awaited) {
  TENTER_CUDA(cuEventRecord, event_, awaited);
  TENTER_CUDA(cuStreamWaitEvent, waiting, event_, 0);
}

void Replayer::replay(int64_t count, absl::FunctionRef<void()> launches) {
  const OnStream on_own_stream(stream_, device_);
  launches();  // Lets cuBLAS allocate, and keeps the GPU busy during the capture.
  CUgraph graph = capture(stream_, launches);
  const absl::Cleanup free_graph = [&] { TENTER_CUDA_CLEANUP(cuGraphDestroy, graph); };
  CUgraphExec executable = nullptr;
  TENTER_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
  // The driver frees it once its launches have finished.
  const absl::Cleanup free_executable = [&] {
    TENTER_CUDA_CLEANUP(cuGraphExecDestroy, executable);
  };
  for (int64_t round = 1; round < count; ++round) TENTER_CUDA(cuGraphLaunch, executable, stream_);
}

}  // namespace tenter::cuda
