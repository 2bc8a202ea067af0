#include "cells/cpu/prepared_run.h"

#include <numeric>

#include "cells/cpu/denormals.h"
#include "cells/cpu/worker.h"

namespace tenter::cpu {
namespace {

template <class T>
class TypedRun final : public PreparedRun {
 public:
  TypedRun(Programs& programs, const Arguments& arguments)
      : arguments_(arguments),
        program_(programs.find(arguments, sizeof(T))),
        tiling_(choose_tiling(*program_, arguments.steps, arguments.batch, sizeof(T), 1)),
        weights_(*program_, tiling_, arguments_),
        worker_(*program_, tiling_, weights_, arguments_),
        rows_(arguments.batch) {
    std::iota(rows_.begin(), rows_.end(), 0);
  }

  void run(int64_t steps) override {
    const InFloatMode mode(float_mode_for(arguments_.flush_denormals));
    arguments_.steps = steps;
    worker_.run(rows_);
  }

 private:
  Arguments arguments_;
  std::shared_ptr<const Program> program_;
  Tiling tiling_;
  Weights<T> weights_;
  Worker<T> worker_;
  std::vector<int64_t> rows_;
};

}  // namespace

template <class T>
std::unique_ptr<PreparedRun> PreparedRun::prepare(Programs& programs, Arguments arguments) {
  arguments.is_prepared = true;
  const InFloatMode mode(float_mode_for(arguments.flush_denormals));
  return std::make_unique<TypedRun<T>>(programs, arguments);
}

template std::unique_ptr<PreparedRun> PreparedRun::prepare<float>(Programs&, Arguments);
template std::unique_ptr<PreparedRun> PreparedRun::prepare<double>(Programs&, Arguments);

}  // namespace tenter::cpu
