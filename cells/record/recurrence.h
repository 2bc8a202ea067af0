// A step, and what only its owner knows of it: the modules that it calls, and what it may change.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>
#include <tenter/scan.h>

#include <exception>
#include <optional>
#include <string>
#include <typeinfo>

namespace tenter::record {

// Why a step has to run stepwise.
struct Obstacle {
  std::string reason;
  bool expected = false;  // The user asked for it, by a hook or an option.
};

inline constexpr const char* kSideEffectRemedy =
    " A fused sequence does not call its step at each step. Carry such values in the state, read "
    "them with a hook, or set {.fusion = tenter::Fusion::kOff}.";

// A step that is a function of its arguments and of these weights, and of nothing else.
struct FixedStep {
  using Words = absl::InlinedVector<int64_t, 64>;

  Words equations;  // Equal only for the same function.
  absl::InlinedVector<const at::Tensor*, 5> weights;
};

class Recurrence {
 public:
  virtual ~Recurrence() = default;

  virtual Scanned step(const Tensors& state, const Tensors& x) = 0;
  // For messages.
  virtual std::string name() const = 0;
  // The type whose code the step is. Null if that is known to do the same at each call.
  virtual const std::type_info* author() const = 0;

  // Only if no hook or observer would see its call.
  virtual std::optional<FixedStep> fixed_step() const { return std::nullopt; }

  // What keeps it from being recorded now, if that is known without a try.
  virtual std::optional<Obstacle> obstacle() const { return std::nullopt; }
  // Calls `record`, which calls step() on symbols. Calls `stop`, which throws, before a hook that
  // is not traced would run. Throws if the step turns out to have side effects.
  virtual void watch(absl::FunctionRef<void()> record, absl::FunctionRef<void(Obstacle)> stop) = 0;

  // The rest is for a step that an interpreter runs.

  // Tells apart authors that share one type.
  virtual uint64_t author_number() const { return 0; }
  // Stands for how the latest recording has nested its outputs. Nothing if what fixed_step() gave
  // did not hold during all recordings.
  virtual std::optional<int64_t> fixed_nesting() const { return 0; }
  // An earlier recording, which had this nesting, takes the place of a new one.
  virtual void note_recall(int64_t /*nesting*/) {}
  // Where the step is in its source, as words to put after an obstacle.
  virtual std::string location() const { return {}; }
  // Sees an error of a custom backward that the recording swallows. It may be an interrupt.
  virtual void notice(std::exception& /*error*/) {}
  // Frees what only garbage holds, and may stop as soon as `is_enough` says so.
  virtual void collect_garbage(absl::FunctionRef<bool()> /*is_enough*/) {}
};

}  // namespace tenter::record
