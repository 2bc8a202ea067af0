#include "cells/cpu/run.h"

#include <memory>
#include <numeric>
#include <optional>

#include "cells/cpu/part.h"
#include "cells/cpu/worker.h"

namespace tenter::cpu {
namespace {

// Rows of different lengths are dealt out in turn, longest first, so that the shares are even.
std::vector<std::vector<int64_t>> share_rows(const Arguments& arguments, int workers) {
  std::vector<int64_t> rows(arguments.batch);
  std::iota(rows.begin(), rows.end(), 0);
  const bool padded = !arguments.lengths.empty();
  if (padded) {
    std::ranges::stable_sort(rows, std::greater(),
                             [&](int64_t row) { return arguments.lengths[row]; });
  }
  std::vector<std::vector<int64_t>> shares(workers);
  for (int64_t i = 0; i < arguments.batch; ++i) {
    shares[padded ? i % workers : i * workers / arguments.batch].push_back(rows[i]);
  }
  return shares;
}

template <class T>
void run_workers(const Program& program, const Arguments& arguments) {
  const Partition& partition = program.partition;
  const int threads = std::max(1, available_threads() / partition.parts);
  const Tiling tiling =
      choose_tiling(program, arguments.steps, arguments.batch, sizeof(T), threads);

  // Packing a weight again is quicker than fetching it from the cache of another core.
  std::optional<Weights<T>> shared;
  if (partition.parts > 1) shared.emplace(program, tiling, arguments);
  const std::vector<std::vector<int64_t>> shares = share_rows(arguments, tiling.workers);
  const std::vector<Part<T>> parts = parts_of<T>(partition, arguments);
  std::vector<std::unique_ptr<Worker<T>>> workers(parts.size() * tiling.workers);
  const auto work = [&](int index) {
    std::optional<Weights<T>> own;
    if (!shared) own.emplace(program, tiling, arguments);
    workers[index] = std::make_unique<Worker<T>>(program, tiling, shared ? *shared : *own,
                                                 parts[index / tiling.workers].arguments());
    workers[index]->run(shares[index % tiling.workers]);
    workers[index]->free_scratch();
  };
  if (workers.size() == 1) {
    work(0);  // Outside a parallel region, so that its stages can open one.
  } else {
    run_tasks(static_cast<int>(workers.size()), work);
  }

  // In a fixed order, so that the same call gives the same bits.
  for (const auto& worker : workers)
    worker->deliver_sums(tiling.workers * tiling.threads_per_stage);
  for (const Part<T>& part : parts) part.add_terms_to(partition, arguments);
}

}  // namespace

template <class T>
void run(const Program& program, const Arguments& arguments) {
  if (arguments.batch == 0 || arguments.steps == 0) return;
  run_in_float_mode(arguments.flush_denormals, [&] { run_workers<T>(program, arguments); });
}

template void run<float>(const Program&, const Arguments&);
template void run<double>(const Program&, const Arguments&);

}  // namespace tenter::cpu
