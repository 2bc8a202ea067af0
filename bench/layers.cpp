// On the CPU: LSTM and GRU against LibTorch, oneDNN and ONNX Runtime.
#include "bench/comparison.h"
#include "bench/jobs.h"

namespace tenter::bench {
namespace {

struct Bars {
  Shape shape;
  std::array<double, 2> inference;  // On one thread, and on two.
  double train;
};

constexpr std::array kBars{Bars{kAudio, {1.8, 1.8}, 3}, Bars{kStream, {1.2, 1}, 1.5},
                           Bars{kPixel, {1.2, 1.2}, 2}, Bars{kMid, {1, 1}, 1.15},
                           Bars{kFastRnns, {1, 1}, 1},  Bars{kLarge, {1, 1}, 1}};

// Sizes that fit no vector or tile. They have no bar, and show whether there is a cliff.
constexpr std::array kOddShapes{
    Shape{"B3_H40", 100, 3, 40, 40},    Shape{"B20_H40", 100, 20, 40, 40},
    Shape{"B3_H100", 100, 3, 100, 100}, Shape{"B20_H100", 100, 20, 100, 100},
    Shape{"B3_H200", 100, 3, 200, 200}, Shape{"B20_H200", 100, 20, 200, 200}};

// On two threads, a peer may also use just one.
void add_thread_counts(std::vector<Comparison>& all, const Job& job, std::span<const double> bars) {
  const Contest contest(
      c10::str(name_of(job.kind), "/", job.shape.name, job.train ? "/train" : "/inference"));
  std::vector<std::string> rivals;
  for (int threads = 1; threads <= std::ssize(bars); ++threads) {
    rivals.push_back(contest.time("LibTorch", threads, network(Way::kStock, job)));
    for (const Peer& peer : job.train ? std::vector<Peer>() : peers()) {
      rivals.push_back(
          contest.time(peer.name, threads, in_peer(peer, job, threads, job.shape.steps)));
    }
    all.push_back({.title = c10::str(contest.title(), "/threads:", threads),
                   .ours = contest.time("tenter", threads, network(Way::kFused, job)),
                   .peers = rivals,
                   .min_speedup = bars[threads - 1],
                   .flops = flops_of(job),
                   .threads = threads,
                   .charted = threads == 2 && bars[1] > 0});
  }
}

Comparison in_blocks(Kind kind, int64_t block, double bar) {
  const Job job{kind, kAudio};
  const Contest contest(c10::str(name_of(kind), "/audio/blocks_of_", block));
  Comparison comparison{.title = contest.title(),
                        .ours = contest.time("tenter", 1, streamed(job, block)),
                        .min_speedup = bar};
  for (const Peer& peer : peers()) {
    comparison.peers.push_back(contest.time(peer.name, 1, in_peer(peer, job, 1, block)));
  }
  return comparison;
}

}  // namespace

std::vector<Comparison> register_layer_benchmarks() {
  std::vector<Comparison> all;
  for (const Kind kind : {Kind::kLstm, Kind::kGru}) {
    for (const Bars& bars : kBars) add_thread_counts(all, {kind, bars.shape}, bars.inference);
    for (const Bars& bars : kBars) {
      add_thread_counts(all, {kind, bars.shape, true}, std::array{bars.train, bars.train});
    }
    all.push_back(in_blocks(kind, 1, 3));
    all.push_back(in_blocks(kind, 64, 1.8));
    for (const Shape& shape : kOddShapes) {
      add_thread_counts(all, {kind, shape}, std::array{0.0, 0.0});
    }
  }
  return all;
}

}  // namespace tenter::bench
