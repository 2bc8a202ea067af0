#include "cells/cpu/prepared_run.h"

#include <numeric>

#include "cells/cpu/denormals.h"
#include "cells/cpu/worker.h"

namespace tenter::cpu {
namespace {

template <class T>
class TypedRun final : public PreparedRun {
 public:
  TypedRun(const Program& program, const Arguments& arguments)
      : arguments_(arguments),
        tiling_(choose_tiling(program, arguments.steps, arguments.batch, sizeof(T), 1)),
        weights_(pack_weights<T>(program, tiling_, arguments)),
        worker_(program, tiling_, weights_, arguments_),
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
  Tiling tiling_;
  std::vector<PackedWeight<T>> weights_;
  Worker<T> worker_;
  std::vector<int64_t> rows_;
};

}  // namespace

template <class T>
std::unique_ptr<PreparedRun> PreparedRun::prepare(const Program& program,
                                                  const Arguments& arguments) {
  const InFloatMode mode(float_mode_for(arguments.flush_denormals));
  return std::make_unique<TypedRun<T>>(program, arguments);
}

template std::unique_ptr<PreparedRun> PreparedRun::prepare<float>(const Program&, const Arguments&);
template std::unique_ptr<PreparedRun> PreparedRun::prepare<double>(const Program&,
                                                                   const Arguments&);

}  // namespace tenter::cpu
