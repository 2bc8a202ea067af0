// The recorder that makes a GraphCache replay CUDA graphs: see graph_cache.h.
//
// It needs a CUDA build of LibTorch, so tenter.h leaves it out. As with any CUDA graph, the
// function must not wait for the GPU (no item()), and what it does on the host is not repeated.
#pragma once

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <tenter/graph_cache.h>

#include <memory>

namespace tenter {

inline RecordedGraph record_cuda_graph(const TensorFunction& function, at::TensorList inputs) {
  const at::Device device = inputs[0].device();
  TORCH_CHECK(device.is_cuda(), "tenter: expected CUDA tensors for a CUDA graph, but got them on ",
              device, ".");
  // The default stream cannot be captured.
  const c10::cuda::CUDAStreamGuard on_side_stream(
      c10::cuda::getStreamFromPool(/*isHighPriority=*/false, device.index()));
  c10::cuda::device_synchronize();
  const auto graph = std::make_shared<at::cuda::CUDAGraph>();
  RecordedGraph recorded{.replay = [graph] { graph->replay(); }};
  graph->capture_begin(/*pool=*/{0, 0}, cudaStreamCaptureModeThreadLocal);
  try {
    recorded.outputs = function(inputs);
  } catch (...) {
    try {
      graph->capture_end();
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the first error is the cause.
    }
    throw;
  }
  graph->capture_end();
  return recorded;
}

}  // namespace tenter
