#include "cells/runtime/segments.h"

#include <cmath>

namespace tenter::runtime {
namespace {

// A segment of this size stays in the last cache, and repays setting up two passes. A GPU needs
// longer ones for that.
constexpr int64_t kSegmentBytes = int64_t{4} << 20U;
constexpr int64_t kGpuSegmentBytes = int64_t{128} << 20U;
// Up to so many multiplications by a weight for each number of the state, computing a step again is
// quicker than filling fresh memory with it. Beyond, it only saves memory, and waits for this much.
constexpr int64_t kCheapWeightsPerNumber = 64;
constexpr int64_t kTooMuchToSave = int64_t{1} << 30U;

}  // namespace

int64_t choose_segment_steps(const Launch& launch) {
  const ir::Signature& signature = launch.signature();
  int64_t state = 0;
  int64_t sequences = 0;
  for (int slot = 0; slot < signature.size(); ++slot) {
    const ir::Port& port = signature[slot];
    if (port.role == ir::Role::kFirstState) state = std::max<int64_t>(state, port.width);
    if (port.has_steps()) sequences += port.width;
  }
  // Else the inputs and outputs, with their gradients, take more memory than the state.
  if (state <= 2 * sequences) return 0;

  const ir::Graph& graph = launch.step->optimized();
  int64_t step_bytes = 0;
  for (const passes::SavedValue& value : launch.step->forward(launch.wanted).saved) {
    step_bytes += launch.batch * graph[value.node].width * c10::elementSize(launch.real_dtype());
  }
  int64_t weights = 0;
  for (const ir::Weight& weight : graph.weights) weights += int64_t{weight.rows} * weight.columns();
  const int64_t segment_bytes = launch.gpu ? kGpuSegmentBytes : kSegmentBytes;
  const bool is_cheap = weights <= kCheapWeightsPerNumber * state;
  if (step_bytes * launch.steps <= (is_cheap ? 4 * segment_bytes : kTooMuchToSave)) return 0;
  // At the root, the states that start the segments take as much as one segment. A round trip keeps
  // little of a segment, and copying those states is most of what it wastes.
  const double roots = launch.gpu || weights > 0 ? 1 : 2;
  return std::max(segment_bytes / step_bytes,
                  static_cast<int64_t>(roots * std::sqrt(launch.steps)));
}

std::vector<Steps> segments_of(const Launch& launch) {
  const Steps all{0, launch.steps, launch.reverse};
  std::vector<Steps> segments;
  for (int64_t done = 0; done < launch.steps; done += launch.segment_steps) {
    segments.push_back(all.part(done, std::min(launch.segment_steps, launch.steps - done)));
  }
  return segments;
}

}  // namespace tenter::runtime
