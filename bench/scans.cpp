// On the CPU: recurrences without a weight product, through scan(), against the plain loop,
// and Mamba-2 against its chunked form.
#include <tenter/scan.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/types.h>
#include <torch/utils.h>

#include <limits>

#include "bench/comparison.h"
#include "bench/contest.h"
#include "tests/support/custom_functions.h"

namespace tenter::bench {
namespace {

using torch::Tensor;

struct ScanSizes {
  int64_t steps, batch;
  int64_t units;  // Neurons, channels or heads. The state is in proportion.
};

struct ScanModel {
  ScanStep step;
  Tensors state, inputs, weights;
};

ScanModel lif(const ScanSizes& n) {
  return {.step = [](const Tensors& state, const Tensors& x) -> Scanned {
            const Tensor v = 0.9 * state[0] + x[0];
            const Tensor spike = testing::SurrogateSpike::apply(v - 1);
            return {{v * (1 - spike)}, {spike}};
          },
          .state = {torch::zeros({n.batch, n.units})},
          .inputs = {torch::randn({n.steps, n.batch, n.units})}};
}

ScanModel mamba(const ScanSizes& n) {
  constexpr int64_t kModes = 16;
  const Tensor a = -torch::rand({n.units, kModes}) - 0.1;
  const Tensor d = torch::randn({n.units});
  const auto input = [&](int64_t width) { return torch::randn({n.steps, n.batch, width}); };
  return {.step = [=](const Tensors& state, const Tensors& x) -> Scanned {
            const Tensor& u = x[0];
            const Tensor dt = torch::softplus(x[1]).unsqueeze(2);
            const Tensor h =
                torch::exp(dt * a) * state[0] + dt * u.unsqueeze(2) * x[2].unsqueeze(1);
            return {{h}, {(h * x[3].unsqueeze(1)).sum(2) + d * u}};
          },
          .state = {torch::zeros({n.batch, n.units, kModes})},
          .inputs = {input(n.units), input(n.units), input(kModes), input(kModes)},
          .weights = {a, d}};
}

ScanModel mlstm(const ScanSizes& n) {
  constexpr int64_t kWidth = 32;
  const auto input = [&](int64_t width) {
    return torch::randn({n.steps, n.batch, n.units, width});
  };
  return {.step = [](const Tensors& state, const Tensors& x) -> Scanned {
            const Tensor& q = x[0];
            const Tensor written = x[3].sigmoid() * x[1];
            const Tensor forget = x[4].sigmoid();
            const Tensor c =
                forget.unsqueeze(3) * state[0] + written.unsqueeze(3) * x[2].unsqueeze(2);
            const Tensor normaliser = forget * state[1] + written;
            const Tensor bound = (q * normaliser).sum(2, /*keepdim=*/true).abs().clamp_min(1);
            return {{c, normaliser}, {q.unsqueeze(2).matmul(c).squeeze(2) / bound}};
          },
          .state = {torch::zeros({n.batch, n.units, kWidth, kWidth}),
                    torch::zeros({n.batch, n.units, kWidth})},
          .inputs = {input(kWidth), input(kWidth), input(kWidth), input(1), input(1)}};
}

// The units are heads. The inputs are u, dt, B and C, and all heads share the last two.
ScanModel mamba2(const ScanSizes& n) {
  constexpr int64_t kHeadWidth = 64;
  constexpr int64_t kModes = 128;
  // With these, the decays are those of a new model.
  const Tensor a = -1 - 15 * torch::rand({n.units});
  const Tensor dt = torch::randn({n.steps, n.batch, n.units}) - 5;
  const auto shared = [&] { return torch::randn({n.steps, n.batch, kModes}); };
  return {.step = [=](const Tensors& state, const Tensors& x) -> Scanned {
            const Tensor delta = torch::softplus(x[1]).unsqueeze(2);
            const Tensor decay = torch::exp(delta * a.unsqueeze(1)).unsqueeze(3);
            const auto across_heads = [](const Tensor& v) { return v.unsqueeze(1).unsqueeze(1); };
            const Tensor h = decay * state[0] + (delta * x[0]).unsqueeze(3) * across_heads(x[2]);
            return {{h}, {(h * across_heads(x[3])).sum(3)}};
          },
          .state = {torch::zeros({n.batch, n.units, kHeadWidth, kModes})},
          .inputs = {torch::randn({n.steps, n.batch, n.units, kHeadWidth}), dt, shared(), shared()},
          .weights = {a}};
}

// Mamba-2 as its paper computes it: attention within each chunk of steps, and a recurrence only
// from chunk to chunk. The axes are chunk, step, batch, head, a head's width p, and mode n.
template <int64_t kChunk>
Tensor output_of_chunks(const ScanModel& model) {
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
  ScanModel (*make)(const ScanSizes& sizes);
  ScanSizes sizes;
  ScanSizes small;  // From which each size grows tenfold.
};

constexpr std::array kScanJobs{ScanJob{"lif", lif, {256, 32, 512}, {128, 8, 256}},
                               ScanJob{"mamba", mamba, {512, 8, 256}, {128, 4, 64}},
                               ScanJob{"mlstm", mlstm, {256, 8, 4}, {128, 4, 2}}};

Tensor output_of_scan(const ScanModel& model) {
  return scan(model.step, model.state, model.inputs, {.fusion = Fusion::kRequired}).outputs[0];
}

Tensor output_of_loop(const ScanModel& model) {
  // By unbind(), since the backward of each select() would fill a whole sequence.
  std::vector<Tensors> steps(model.inputs[0].size(0));
  for (const Tensor& input : model.inputs) {
    for (size_t step = 0; Tensor& x : input.unbind()) steps[step++].push_back(std::move(x));
  }
  Tensors state = model.state;
  Tensors outputs;
  for (const Tensors& x : steps) {
    Scanned next = model.step(state, x);
    state = std::move(next.state);
    outputs.push_back(std::move(next.outputs[0]));
  }
  return torch::stack(outputs);
}

std::function<Run()> prepared(Tensor (*output_of)(const ScanModel&), const ScanJob& job,
                              const ScanSizes& sizes, bool train) {
  return [=]() -> Run {
    torch::manual_seed(0);
    const ScanModel model = job.make(sizes);
    if (!train) {
      return [=] {
        const c10::InferenceMode inference;
        return output_of(model);
      };
    }
    Tensors sources = model.inputs;
    sources.insert(sources.end(), model.weights.begin(), model.weights.end());
    for (const Tensor& source : sources) source.requires_grad_();
    return [=, gradient = torch::randn_like(model.inputs[0])] {
      return torch::autograd::grad({output_of(model)}, sources, {gradient})[0];
    };
  };
}

constexpr int kScanThreads = 2;

void add_scan_against_loop(std::vector<Comparison>& all, const std::string& title,
                           const ScanJob& job, bool train) {
  const Contest contest(title);
  const auto fused = prepared(output_of_scan, job, job.sizes, train);
  const auto loop = prepared(output_of_loop, job, job.sizes, train);
  const std::string ours = contest.time("tenter", kScanThreads, fused);
  all.push_back({.title = title,
                 .ours = ours,
                 .peers = {contest.time("loop", 1, loop), contest.time("loop", kScanThreads, loop)},
                 .min_speedup = 4});
  all.push_back(two_threads_against_one(title, ours, contest.time("tenter", 1, fused)));
}

void add_mamba2_against_chunks(std::vector<Comparison>& all) {
  constexpr ScanJob kJob{"mamba2", mamba2, {128, 2, 24}};
  const Contest contest("mamba2/train");
  std::vector<std::string> rivals;
  for (int threads = 1; threads <= kScanThreads; ++threads) {
    const auto time = [&](const char* way, Tensor (*output_of)(const ScanModel&)) {
      return contest.time(way, threads, prepared(output_of, kJob, kJob.sizes, /*train=*/true));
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
      contest.time("small", kScanThreads, prepared(output_of_scan, job, job.small, train));
  for (const auto& [name, size] : {std::pair("steps", &ScanSizes::steps),
                                   {"batch", &ScanSizes::batch},
                                   {"state", &ScanSizes::units}}) {
    ScanSizes large = job.small;
    large.*size *= 10;
    all.push_back(
        {.title = c10::str(contest.title(), "_the_", name),
         .ours = contest.time(name, kScanThreads, prepared(output_of_scan, job, large, train)),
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
