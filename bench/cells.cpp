// On the CPU: a user's cell against the plain loop, and what must not make tenter slower.
#include "bench/comparison.h"
#include "bench/jobs.h"

namespace tenter::bench {
namespace {

constexpr int kThreads = 2;

std::string title_of(const Job& job) {
  return c10::str(name_of(job.kind), "/", job.shape.name, job.train ? "/train" : "/inference");
}

void add_against_loop(std::vector<Comparison>& all, const Shape& shape, bool train, double bar) {
  const Job job{Kind::kStar, shape, train};
  const Contest contest(title_of(job));
  const std::string ours = contest.time("tenter", kThreads, network(Way::kFused, job));
  // Small operations can be faster on one thread.
  all.push_back({.title = contest.title(),
                 .ours = ours,
                 .peers = {contest.time("loop", 1, network(Way::kLoop, job)),
                           contest.time("loop", kThreads, network(Way::kLoop, job))},
                 .min_speedup = bar,
                 .flops = flops_of(job),
                 .threads = kThreads});
  all.push_back(two_threads_against_one(contest.title(), ours,
                                        contest.time("tenter", 1, network(Way::kFused, job))));
}

// Against tenter itself on `usual`. The bar is on time, where `unusual` may take `most` times as
// long.
Comparison against_itself(const std::string& what, Way way, const Job& unusual, const Job& usual,
                          double most) {
  const Contest contest(c10::str(title_of(usual), "/", what),
                        way == Way::kUserCell ? std::optional(1e-4) : std::nullopt);
  return {.title = contest.title(),
          .ours = contest.time("with", kThreads, network(way, unusual)),
          .peers = {contest.time("without", kThreads, network(Way::kFused, usual))},
          .min_speedup = 1 / most};
}

void add_bfloat16(std::vector<Comparison>& all, const Job& job) {
  // bfloat16 has 8 bits.
  const Contest contest(title_of(job) + "/against_float32", 5e-2);
  const std::string float32 = contest.time("float32", kThreads, network(Way::kFused, job));
  Job converted = job;
  converted.options = at::kBFloat16;
  Job cast = job;
  cast.autocast = true;
  for (const auto& [name, narrow] : {std::pair("bfloat16", converted), {"autocast", cast}}) {
    all.push_back({.title = title_of(job) + "/" + name,
                   .ours = contest.time(name, kThreads, network(Way::kFused, narrow)),
                   .peers = {float32},
                   .min_speedup = 1 / 1.25});
  }
}

}  // namespace

std::vector<Comparison> register_cell_benchmarks() {
  std::vector<Comparison> all;
  add_against_loop(all, kAudio, /*train=*/false, 50);
  add_against_loop(all, kAudio, /*train=*/true, 100);
  add_against_loop(all, kPixel, /*train=*/false, 3);
  add_against_loop(all, kPixel, /*train=*/true, 3);
  for (const bool train : {false, true}) {
    for (const Shape& shape : {kAudio, kMid}) {
      const Job gru{Kind::kGru, shape, train};
      all.push_back(against_itself("own_cell", Way::kUserCell, gru, gru, 1.05));
      add_bfloat16(all, {Kind::kLstm, shape, train});
    }
    const Job mid{Kind::kLstm, kMid, train};
    all.push_back(against_itself("lengths", Way::kFused,
                                 {.kind = mid.kind, .shape = kMid, .train = train, .ragged = true},
                                 mid, 1));
    all.push_back(
        against_itself("denormals", Way::kFused,
                       {.kind = Kind::kLstm, .shape = kAudio, .train = train, .fading = true},
                       {Kind::kLstm, kAudio, train}, 1.2));
    all.push_back(against_itself("ten_times_longer", Way::kFused,
                                 {Kind::kLstm, {"", 2000, 1, 128, 128}, train},
                                 {Kind::kLstm, kStream, train}, 11));
  }

  for (const Kind kind : {Kind::kLstm, Kind::kGru}) {
    const Job job{kind, kPixel, true};
    const std::string title = title_of(job) + "/memory";
    all.push_back({.title = title,
                   .ours = weigh(title + "/tenter", network(Way::kFused, job)),
                   .peers = {weigh(title + "/LibTorch", network(Way::kStock, job))},
                   .min_speedup = 1 / 0.6});
  }
  return all;
}

}  // namespace tenter::bench
