#include "cells/cpu/prepared_run.h"

#include <algorithm>
#include <numeric>

#include "cells/cpu/denormals.h"
#include "cells/cpu/worker.h"

namespace tenter::cpu {
namespace {

constexpr int64_t kStagedSteps = 64;

// A sequence, and room for some of its steps. Machine code needs neighbouring columns, and may
// write a step's output before it has read all of its input.
template <class T>
struct Staging {
  int slot;
  int width;
  Buffer<T> room;
};

template <class T>
class TypedRun final : public PreparedRun {
 public:
  TypedRun(Programs& programs, const Arguments& arguments)
      : arguments_(arguments),
        program_(programs.find(arguments, sizeof(T))),
        tiling_(choose_tiling(*program_, arguments.steps, arguments.batch, sizeof(T), 1)),
        weights_(*program_, tiling_, arguments_),
        worker_(*program_, tiling_, weights_, arguments_),
        rows_(arguments.batch),
        callers_slots_(arguments.slots),
        staged_slots_(arguments.slots.size()) {
    std::iota(rows_.begin(), rows_.end(), 0);
    for (const ir::Node& node : programs.pass().nodes) {
      if (node.op != ir::Op::kInput && node.op != ir::Op::kStore) continue;
      const int64_t size = std::min(arguments.steps, kStagedSteps) * arguments.batch * node.width;
      (is_sink(node.op) ? outputs_ : inputs_).push_back({node.index, node.width, Buffer<T>(size)});
    }
    load_states();
  }

  void run(int64_t steps) override {
    const auto mode = InFloatMode::flushing(arguments_.flush_denormals);
    const auto is_staged = [&](const Staging<T>& input) { return must_stage_input(input); };
    const auto has_gaps = [&](const Staging<T>& output) { return is_strided(output); };
    if (std::ranges::any_of(inputs_, is_staged) || std::ranges::any_of(outputs_, has_gaps))
      return run_staged(steps);
    run_worker(steps);
  }

  void load_states() override {
    const auto mode = InFloatMode::flushing(arguments_.flush_denormals);
    if (keeps_states()) worker_.load_states(rows_);
  }
  void store_states() override {
    if (keeps_states()) worker_.store_states();
  }

 private:
  bool keeps_states() const { return arguments_.batch <= tiling_.band_rows; }

  void run_worker(int64_t steps) {
    arguments_.steps = steps;
    keeps_states() ? worker_.run_more_steps() : worker_.run(rows_);
  }

  bool is_strided(const Staging<T>& sequence) const {
    return sequence.width > 1 && callers_slots_[sequence.slot].column != 1;
  }
  bool must_stage_input(const Staging<T>& input) const {
    const auto overwrites = [&](const Staging<T>& output) {
      return callers_slots_[output.slot].data == callers_slots_[input.slot].data;
    };
    return is_strided(input) || std::ranges::any_of(outputs_, overwrites);
  }

  void stage(const Staging<T>& sequence) {
    staged_slots_[sequence.slot] = {sequence.room.data(), arguments_.batch * sequence.width,
                                    sequence.width, 1};
  }

  // The steps of the present piece, from or to the caller's memory.
  void transfer(const Staging<T>& sequence, int64_t first_step, bool is_input) const {
    for (int64_t row = 0; row < arguments_.batch; ++row) {
      const auto steps_of = [&](const loops::Strided& slot, int64_t first) -> Matrix<T> {
        return {matrix_in<T>(slot, first).at(row).data, slot.step, slot.column};
      };
      const Matrix<T> callers = steps_of(callers_slots_[sequence.slot], first_step);
      const Matrix<T> own = steps_of(staged_slots_[sequence.slot], 0);
      best_kernels<T>().copy(is_input ? own : callers, is_input ? callers : own, arguments_.steps,
                             sequence.width);
    }
  }

  [[gnu::noinline]] void run_staged(int64_t steps) {
    std::ranges::copy(callers_slots_, staged_slots_.begin());
    for (const Staging<T>& input : inputs_) stage(input);
    for (const Staging<T>& output : outputs_) stage(output);
    arguments_.slots = staged_slots_;
    for (int64_t done = 0; done < steps; done += kStagedSteps) {
      arguments_.steps = std::min(kStagedSteps, steps - done);
      for (const Staging<T>& input : inputs_) transfer(input, done, /*is_input=*/true);
      run_worker(arguments_.steps);
      for (const Staging<T>& output : outputs_) transfer(output, done, /*is_input=*/false);
    }
    arguments_.slots = callers_slots_;
  }

  Arguments arguments_;
  std::shared_ptr<const Program> program_;
  Tiling tiling_;
  Weights<T> weights_;
  Worker<T> worker_;
  std::vector<int64_t> rows_;
  std::span<const loops::Strided> callers_slots_;
  std::vector<loops::Strided> staged_slots_;
  std::vector<Staging<T>> inputs_, outputs_;
};

}  // namespace

template <class T>
std::unique_ptr<PreparedRun> PreparedRun::prepare(Programs& programs, Arguments arguments) {
  arguments.is_prepared = true;
  const auto mode = InFloatMode::flushing(arguments.flush_denormals);
  return std::make_unique<TypedRun<T>>(programs, arguments);
}

template std::unique_ptr<PreparedRun> PreparedRun::prepare<float>(Programs&, Arguments);
template std::unique_ptr<PreparedRun> PreparedRun::prepare<double>(Programs&, Arguments);

}  // namespace tenter::cpu
