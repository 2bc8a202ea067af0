#include "cells/cpu/run.h"

#include <memory>

#include "cells/cpu/worker.h"

namespace tenter::cpu {

template <class T>
void run(const Program& program, const Arguments& arguments) {
  if (arguments.batch == 0) return;
  const int threads = available_threads();
  const Tiling tiling =
      choose_tiling(program, arguments.steps, arguments.batch, sizeof(T), threads);

  std::vector<Panels<T>> weights;
  for (const graph::Weight& weight : program.weights) {
    weights.emplace_back(weight, best_kernels<T>().panel_columns)
        .read_from(arguments.slots, threads);
  }

  std::vector<std::unique_ptr<Worker<T>>> workers(tiling.workers);
  const auto work = [&](int index) {
    workers[index] = std::make_unique<Worker<T>>(program, tiling, weights, arguments);
    workers[index]->run(arguments.batch * index / tiling.workers,
                        arguments.batch * (index + 1) / tiling.workers);
  };
  if (tiling.workers == 1) {
    work(0);  // Outside a parallel region, so that its stages can open one.
  } else {
    run_tasks(tiling.workers, work);
  }

  // In a fixed order, so that the same call gives the same bits.
  for (const auto& worker : workers) {
    for (const Panels<T>& sum : worker->sums()) sum.add_to(arguments.slots, threads);
  }
}

template void run<float>(const Program&, const Arguments&);
template void run<double>(const Program&, const Arguments&);

}  // namespace tenter::cpu
