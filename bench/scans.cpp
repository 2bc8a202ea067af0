// On the CPU: recurrences without a weight product, through scan(), against the plain loop,
// and Mamba-2 against its chunked form.
#include <limits>

#include "bench/comparison.h"
#include "bench/scan_runs.h"

namespace tenter::bench {
namespace {

using testing::BenchmarkScan;
using testing::ScanShape;
using torch::Tensor;

// The units are heads. The inputs are u, dt, B and C, and all heads share the last two.
BenchmarkScan mamba2(const ScanShape& n, const at::TensorOptions& options) {
  constexpr int64_t kHeadWidth = 64;
  constexpr int64_t kModes = 128;
  // With these, the decays are those of a new model.
  const Tensor a = -1 - 15 * torch::rand({n.units}, options);
  const Tensor dt = torch::randn({n.steps, n.batch, n.units}, options) - 5;
  const auto shared = [&] { return torch::randn({n.steps, n.batch, kModes}, options); };
  return {.step = [=](const Tensors& state, const Tensors& x) -> Scanned {
            const Tensor delta = torch::softplus(x[1]).unsqueeze(2);
            const Tensor decay = torch::exp(delta * a.unsqueeze(1)).unsqueeze(3);
            const auto across_heads = [](const Tensor& v) { return v.unsqueeze(1).unsqueeze(1); };
            const Tensor h = decay * state[0] + (delta * x[0]).unsqueeze(3) * across_heads(x[2]);
            return {{h}, {(h * across_heads(x[3])).sum(3)}};
          },
          .state = {torch::zeros({n.batch, n.units, kHeadWidth, kModes}, options)},
          .inputs = {torch::randn({n.steps, n.batch, n.units, kHeadWidth}, options), dt, shared(),
                     shared()},
          .weights = {a}};
}

// Mamba-2 as its paper computes it: attention within each chunk of steps, and a recurrence only
// from chunk to chunk. The axes are chunk, step, batch, head, a head's width p, and mode n.
template <int64_t kChunk>
Tensor output_of_chunks(const BenchmarkScan& model) {
  const auto chunks = [&](size_t i) { return model.inputs[i].unflatten(0, {-1, kChunk}); };
  const Tensor delta = torch::softplus(chunks(1));
  const Tensor u = (delta.unsqueeze(4) * chunks(0)).permute({0, 2, 3, 1, 4});  // c b h s p
  const Tensor b = chunks(2).transpose(1, 2);                                  // c b s n
  const Tensor c = chunks(3).transpose(1, 2);
  const Tensor log_decay = (delta * model.weights[0]).permute({0, 2, 3, 1}).cumsum(3);  // c b h s

  const Tensor future = torch::ones({kChunk, kChunk}, torch::kBool).triu(1);
  const Tensor between = (log_decay.unsqueeze(4) - log_decay.unsqueeze(3))
                             .masked_fill(future, -std::numeric_limits<float>::infinity());
  const Tensor within = (between.exp() * c.matmul(b.mT()).unsqueeze(2)).matmul(u);

  const Tensor whole = log_decay.slice(3, -1);
  const Tensors added =
      torch::einsum("cbhsp,cbsn->cbhpn", {u * (whole - log_decay).exp().unsqueeze(4), b}).unbind();
  const Tensors decays = whole.exp().unsqueeze(4).unbind();
  Tensors starts{model.state[0]};
  for (size_t i = 0; i + 1 < added.size(); ++i) starts.push_back(decays[i] * starts[i] + added[i]);
  const Tensor carried = torch::einsum("cbsn,cbhpn->cbhsp", {c, torch::stack(starts)});
  return (within + carried * log_decay.exp().unsqueeze(4)).permute({0, 3, 1, 2, 4}).flatten(0, 1);
}

struct ScanJob {
  const char* name;
  MakeScan make;
  ScanShape shape;
  ScanShape small;  // From which each size grows tenfold.
};

constexpr std::array kScanJobs{
    ScanJob{"lif", testing::lif_scan, testing::kLifShape, {128, 8, 256}},
    ScanJob{"mamba", testing::mamba_scan, testing::kMambaShape, {128, 4, 64}},
    ScanJob{"mlstm", testing::mlstm_scan, testing::kMlstmShape, {128, 4, 2}}};

constexpr int kScanThreads = 2;

void add_scan_against_loop(std::vector<Comparison>& all, const std::string& title,
                           const ScanJob& job, bool train) {
  const Contest contest(title);
  const auto fused = scanned(output_of_scan, job.make, job.shape, train);
  const auto loop = scanned(output_of_loop, job.make, job.shape, train);
  const std::string ours = contest.time("tenter", kScanThreads, fused);
  all.push_back({.title = title,
                 .ours = ours,
                 .peers = {contest.time("loop", 1, loop), contest.time("loop", kScanThreads, loop)},
                 .min_speedup = 4});
  all.push_back(two_threads_against_one(title, ours, contest.time("tenter", 1, fused)));
}

void add_mamba2_against_chunks(std::vector<Comparison>& all) {
  const Contest contest("mamba2/train");
  std::vector<std::string> rivals;
  for (int threads = 1; threads <= kScanThreads; ++threads) {
    const auto time = [&](const char* way, ScanWay output_of) {
      return contest.time(way, threads, scanned(output_of, mamba2, {128, 2, 24}, /*train=*/true));
    };
    rivals.push_back(time("chunks_of_32", output_of_chunks<32>));
    rivals.push_back(time("chunks_of_64", output_of_chunks<64>));
    all.push_back({.title = c10::str(contest.title(), "/threads:", threads),
                   .ours = time("tenter", output_of_scan),
                   .peers = rivals,
                   .min_speedup = 1});
  }
  all.push_back(two_threads_against_one(contest.title(), all.back().ours, all.end()[-2].ours));
}

void add_scaling(std::vector<Comparison>& all, const std::string& title, const ScanJob& job,
                 bool train) {
  const Contest contest(title + "/ten_times", std::nullopt);
  const std::string small =
      contest.time("small", kScanThreads, scanned(output_of_scan, job.make, job.small, train));
  for (const auto& [name, size] : {std::pair("steps", &ScanShape::steps),
                                   {"batch", &ScanShape::batch},
                                   {"state", &ScanShape::units}}) {
    ScanShape large = job.small;
    large.*size *= 10;
    all.push_back(
        {.title = c10::str(contest.title(), "_the_", name),
         .ours = contest.time(name, kScanThreads, scanned(output_of_scan, job.make, large, train)),
         .peers = {small},
         .min_speedup = 1.0 / 12});
  }
}

}  // namespace

std::vector<Comparison> register_scan_benchmarks() {
  std::vector<Comparison> all;
  for (const ScanJob& job : kScanJobs) {
    for (const bool train : {false, true}) {
      const std::string title = c10::str(job.name, train ? "/train" : "/inference");
      add_scan_against_loop(all, title, job, train);
      add_scaling(all, title, job, train);
    }
  }
  add_mamba2_against_chunks(all);
  return all;
}

}  // namespace tenter::bench
