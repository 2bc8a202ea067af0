#include "cells/cpu/run.h"

#include <memory>
#include <numeric>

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

// The call as one part of each row sees it.
template <class T>
class Part {
 public:
  Part(const Partition& partition, const Arguments& whole, int index)
      : slots_(whole.slots.begin(), whole.slots.end()), arguments_(whole) {
    arguments_.slots = slots_;
    for (const auto [slot, width] : partition.divided)
      slots_[slot].data = matrix_in<T>(slots_[slot]).at(0, int64_t{index} * width).data;
    if (index == 0) return;
    for (const auto [slot, width] : partition.summed) {
      slots_[slot] = {terms_.emplace_back(whole.steps * whole.batch * width).data(),
                      whole.batch * width, width, 1};
    }
  }

  const Arguments& arguments() const { return arguments_; }

  void add_terms_to(const Partition& partition, const Arguments& whole) const {
    if (terms_.empty()) return;
    for (const auto [slot, width] : partition.summed) {
      for (int64_t step = 0; step < whole.steps; ++step) {
        best_kernels<T>().add(matrix_in<T>(whole.slots[slot], step),
                              matrix_in<T>(slots_[slot], step), whole.batch, width);
      }
    }
  }

 private:
  std::vector<loops::Strided> slots_;
  std::vector<Buffer<T>> terms_;
  Arguments arguments_;
};

template <class T>
void run_workers(const Program& program, const Arguments& arguments) {
  const Partition& partition = program.partition;
  const int threads = std::max(1, available_threads() / partition.parts);
  const Tiling tiling =
      choose_tiling(program, arguments.steps, arguments.batch, sizeof(T), threads);

  const Weights<T> weights(program, tiling, arguments);
  const std::vector<std::vector<int64_t>> shares = share_rows(arguments, tiling.workers);
  std::vector<Part<T>> parts;
  parts.reserve(partition.parts);
  for (int index = 0; index < partition.parts; ++index)
    parts.emplace_back(partition, arguments, index);
  std::vector<std::unique_ptr<Worker<T>>> workers(parts.size() * tiling.workers);
  const auto work = [&](int index) {
    workers[index] = std::make_unique<Worker<T>>(program, tiling, weights,
                                                 parts[index / tiling.workers].arguments());
    workers[index]->run(shares[index % tiling.workers]);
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
