#include "cells/cpu/round_trip.h"

#include <memory>

#include "cells/cpu/part.h"
#include "cells/cpu/worker.h"

namespace tenter::cpu {
namespace {

// Narrower rows are quicker in bands.
constexpr int64_t kNarrowestSavedRow = 512;

bool has_weights(const Program& program) {
  return !program.weights.empty() || !program.weight_sums.empty();
}

bool suits_round_trip(ProgramCall forward, ProgramCall backward,
                      std::span<const History> histories) {
  const Partition& there = forward.program.partition;
  const Partition& back = backward.program.partition;
  if (has_weights(forward.program) || has_weights(backward.program) ||
      !forward.arguments.lengths.empty() || there.parts != back.parts) {
    return false;
  }
  int64_t saved = 0;
  for (const History& history : histories) {
    // Each part must save just what it will read.
    const auto is_read_whole = [&](int slot) { return back.whole.contains(slot); };
    if (there.whole.contains(history.after) || is_read_whole(history.before) ||
        is_read_whole(history.after)) {
      return false;
    }
    saved += history.width / there.parts;
  }
  return saved >= kNarrowestSavedRow;
}

// One of the two passes, for one part of single rows.
template <class T>
class Leg {
 public:
  Leg(const Program& program, const Tiling& tiling, const Part<T>& part)
      : slots_(part.arguments().slots.begin(), part.arguments().slots.end()),
        arguments_(with_slots(part.arguments())),
        weights_(program, tiling, arguments_),
        worker_(program, tiling, weights_, arguments_) {}

  loops::Strided& slot(int index) { return slots_[index]; }
  Worker<T>& worker() { return worker_; }

 private:
  Arguments with_slots(Arguments arguments) const {
    arguments.slots = slots_;
    return arguments;
  }

  std::vector<loops::Strided> slots_;
  Arguments arguments_;
  Weights<T> weights_;
  Worker<T> worker_;
};

// The memory of the histories, which each row of one part uses in turn.
template <class T>
class Rooms {
 public:
  Rooms(std::span<const History> histories, int parts, int64_t steps, Leg<T>& there, Leg<T>& back)
      : histories_(histories), parts_(parts) {
    for (const History& history : histories) {
      const int64_t width = history.width / parts;
      T* const room = rooms_.emplace_back((steps + 1) * width).data();
      there.slot(history.after) = {room + width, width, 0, 1};
      back.slot(history.before) = {room + ((steps - 1) * width), -width, 0, 1};
      back.slot(history.after) = {room + (steps * width), -width, 0, 1};
    }
  }

  void load_first_states(std::span<const loops::Strided> whole_slots, int64_t row,
                         int64_t part) const {
    for (const Buffer<T>* room = rooms_.data(); const History& history : histories_) {
      const int64_t width = history.width / parts_;
      if (history.first_state) {
        const Matrix<T> state = matrix_in<T>(whole_slots[*history.first_state]);
        best_kernels<T>().copy({room->data()}, state.at(row, part * width), 1, width);
      }
      ++room;
    }
  }

 private:
  std::span<const History> histories_;
  int parts_;
  std::vector<Buffer<T>> rooms_;
};

template <class T>
void run_legs(ProgramCall forward, ProgramCall backward, std::span<const History> histories) {
  const Partition& partition = backward.program.partition;
  const int64_t steps = forward.arguments.steps;
  const int64_t batch = forward.arguments.batch;
  const int shares = choose_tiling(backward.program, steps, batch, sizeof(T),
                                   std::max(1, available_threads() / partition.parts))
                         .workers;
  const Tiling tiling_there = choose_tiling(forward.program, steps, 1, sizeof(T), 1);
  const Tiling tiling_back = choose_tiling(backward.program, steps, 1, sizeof(T), 1);
  const std::vector<Part<T>> parts_there =
      parts_of<T>(forward.program.partition, forward.arguments);
  const std::vector<Part<T>> parts_back = parts_of<T>(partition, backward.arguments);

  std::vector<std::unique_ptr<Leg<T>>> legs_back(parts_back.size() * shares);
  run_tasks(static_cast<int>(legs_back.size()), [&](int index) {
    const int part = index / shares;
    const int64_t share = index % shares;
    Leg<T> there(forward.program, tiling_there, parts_there[part]);
    Leg<T>& back = *(legs_back[index] =
                         std::make_unique<Leg<T>>(backward.program, tiling_back, parts_back[part]));
    const Rooms<T> rooms(histories, partition.parts, steps, there, back);
    for (int64_t row = batch * share / shares; row < batch * (share + 1) / shares; ++row) {
      rooms.load_first_states(forward.arguments.slots, row, part);
      // Nothing needs the last state.
      there.worker().load_states({&row, 1});
      there.worker().run_more_steps();
      back.worker().run({&row, 1});
    }
    back.worker().free_scratch();
  });
  // In a fixed order, so that the same call gives the same bits.
  for (const auto& leg : legs_back) leg->worker().deliver_sums(1);
  for (const Part<T>& part : parts_back) part.add_terms_to(partition, backward.arguments);
}

}  // namespace

template <class T>
bool run_round_trip(ProgramCall forward, ProgramCall backward, std::span<const History> histories) {
  if (!suits_round_trip(forward, backward, histories)) return false;
  run_in_float_mode(forward.arguments.flush_denormals,
                    [&] { run_legs<T>(forward, backward, histories); });
  return true;
}

template bool run_round_trip<float>(ProgramCall, ProgramCall, std::span<const History>);
template bool run_round_trip<double>(ProgramCall, ProgramCall, std::span<const History>);

}  // namespace tenter::cpu
