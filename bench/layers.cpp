// On the CPU: LSTM and GRU against LibTorch, oneDNN and ONNX Runtime.
#include "bench/comparison.h"
#include "bench/jobs.h"

namespace tenter::bench {
namespace {

struct Bars {
  Shape shape;
  double inference;
  double train;
};

constexpr std::array kBars{Bars{kAudio, 2, 3},  Bars{kStream, 1, 1.5}, Bars{kPixel, 1.25, 1.6},
                           Bars{kMid, 1, 1.15}, Bars{kFastRnns, 1, 1}, Bars{kLarge, 1, 1}};

// Sizes that fit no vector or tile, to show whether there is a cliff.
constexpr std::array kOddShapes{
    Shape{"B3_H40", 100, 3, 40, 40},    Shape{"B20_H40", 100, 20, 40, 40},
    Shape{"B3_H100", 100, 3, 100, 100}, Shape{"B20_H100", 100, 20, 100, 100},
    Shape{"B3_H200", 100, 3, 200, 200}, Shape{"B20_H200", 100, 20, 200, 200}};

// On two threads, a peer may also use just one.
void add_thread_counts(std::vector<Comparison>& all, const Job& job, double bar) {
  const Contest contest(
      c10::str(name_of(job.kind), "/", job.shape.name, job.train ? "/train" : "/inference"));
  std::vector<std::string> rivals;
  for (int threads = 1; threads <= 2; ++threads) {
    rivals.push_back(contest.time("LibTorch", threads, network(Way::kStock, job)));
    for (const Peer& peer : job.train ? std::vector<Peer>() : peers()) {
      rivals.push_back(
          contest.time(peer.name, threads, in_peer(peer, job, threads, job.shape.steps)));
    }
    all.push_back({.title = c10::str(contest.title(), "/threads:", threads),
                   .ours = contest.time("tenter", threads, network(Way::kFused, job)),
                   .peers = rivals,
                   .min_speedup = bar,
                   .flops = flops_of(job),
                   .threads = threads});
  }
  all.push_back(two_threads_against_one(contest.title(), all.back().ours, all.end()[-2].ours));
}

// The times are those of one call.
void add_one_step_calls(std::vector<Comparison>& all, Kind kind, int64_t units) {
  constexpr int kSteps = 32;
  const Job job{kind, {"", kSteps, 1, units, units}};
  const Contest contest(c10::str(name_of(kind), "/one_step/H", units));
  std::vector<std::string> rivals;
  for (int threads = 1; threads <= 2; ++threads) {
    rivals.push_back(contest.time("LibTorch", threads, step_by_step(Way::kStock, job), kSteps));
    all.push_back({.title = c10::str(contest.title(), "/threads:", threads),
                   .ours = contest.time("tenter", threads, step_by_step(Way::kFused, job), kSteps),
                   .peers = rivals,
                   .min_speedup = 1});
  }
  all.push_back(two_threads_against_one(contest.title(), all.back().ours, all.end()[-2].ours));
}

Comparison in_blocks(Kind kind, int64_t block, double bar) {
  const Job job{kind, kAudio};
  const Contest contest(c10::str(name_of(kind), "/audio/blocks_of_", block));
  Comparison comparison{.title = contest.title(),
                        .ours = contest.time("tenter", 1, streamed(job, block)),
                        .min_speedup = peers().empty() ? 0 : bar};
  for (const Peer& peer : peers()) {
    comparison.peers.push_back(contest.time(peer.name, 1, in_peer(peer, job, 1, block)));
  }
  return comparison;
}

}  // namespace

std::vector<Comparison> register_layer_benchmarks() {
  std::vector<Comparison> all;
  for (const Kind kind : {Kind::kLstm, Kind::kGru}) {
    for (const bool train : {false, true}) {
      for (const Bars& bars : kBars) {
        add_thread_counts(all, {kind, bars.shape, train}, train ? bars.train : bars.inference);
      }
    }
    all.push_back(in_blocks(kind, 1, 3));
    all.push_back(in_blocks(kind, 64, 1.8));
    for (const Shape& shape : kOddShapes) add_thread_counts(all, {kind, shape}, 1);
    for (const int64_t units : {32, 48, 128, 256, 384, 512, 1024})
      add_one_step_calls(all, kind, units);
  }
  return all;
}

}  // namespace tenter::bench
