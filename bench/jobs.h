// The networks that the benchmark times. Those of one kind and shape have the same weights.
#pragma once

#include "bench/contest.h"
#include "bench/peer.h"

namespace tenter::bench {

enum class Kind : uint8_t { kLstm, kGru, kStar, kLayerNormLstm };
const char* name_of(Kind kind);

enum class Way : uint8_t {
  kFused,     // tenter's layer or ready-made cell
  kUserCell,  // a GRU as a user writes it, fused
  kStock,     // LibTorch's layer
  kLoop,      // a plain C++ loop over stock layers
};

struct Job {
  Kind kind;
  Shape shape;
  bool train = false;
  at::TensorOptions options;
  bool ragged = false;    // Rows have lengths from half of the steps to all.
  bool fading = false;    // No bias, and silence after the first step, so that the state decays.
  bool autocast = false;  // To bfloat16, on the CPU.
};

// These return what prepares the job.
std::function<Run()> network(Way way, const Job& job);
std::function<Run()> in_peer(Peer peer, const Job& job, int threads, int64_t block);
std::function<Run()> streamed(const Job& job, int64_t block);
// An LSTM or a GRU, called once for each step with the state that it returned, as a decoder does.
std::function<Run()> step_by_step(Way way, const Job& job);

// Of the products.
double flops_of(const Job& job);

}  // namespace tenter::bench
