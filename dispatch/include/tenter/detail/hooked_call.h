// The part of a call with hooks, observers or a substitute that does not depend on the signature.
#pragma once

#include <tenter/flatten.h>
#include <tenter/hookable.h>

#include <memory>
#include <span>

namespace tenter::detail {

class BackwardSetup;
class Substitute;
struct HookLists;

class HookedCall {
 public:
  explicit HookedCall(Hookable& module);
  HookedCall(const HookedCall&) = delete;
  HookedCall& operator=(const HookedCall&) = delete;
  ~HookedCall();

  // If not, only the body is left to run.
  bool has_audience() const { return has_audience_; }

  template <class... Args>
  void before_body(std::span<const Argument> arguments, Args&... args) {
    call_.arguments_ = arguments;
    (for_each_tensor(args, Gather{call_.inputs, required_inputs_, /*takes=*/false}), ...);
    if (!run_before_body()) return;
    [[maybe_unused]] const at::Tensor* next = call_.inputs.data();
    (for_each_tensor(args, [&](at::Tensor& tensor) { tensor = *next++; }), ...);
  }

  template <class... Result>
  void after_body(Result&... result) {
    // A user's Flatten may skip what is undefined, so only a lone tensor is moved from.
    [[maybe_unused]] constexpr bool kTakes = (std::is_same_v<Result, at::Tensor> && ...);
    (for_each_tensor(result, Gather{call_.outputs, required_outputs_, kTakes}), ...);
    run_after_body();
    [[maybe_unused]] at::Tensor* next = call_.outputs.data();
    (for_each_tensor(result, [&](at::Tensor& tensor) { tensor = std::move(*next++); }), ...);
  }

  // Runs the always_call hooks and observers that an exception has cut off. Their own errors become
  // warnings.
  void unwind();

  // Null if there is none.
  Substitute* substitute() const { return substitute_; }

 private:
  // For each tensor, whether a hook has to leave a defined one in its place.
  using Required = c10::SmallVector<bool, 8>;

  struct Gather {
    void operator()(at::Tensor& tensor) const { add(tensor, tensor.defined()); }
    void operator()(at::Tensor& tensor, MayBeAbsent /*tag*/) const { add(tensor, false); }
    void add(at::Tensor& tensor, bool is_required) const {
      takes ? tensors.emplace_back(std::move(tensor)) : tensors.emplace_back(tensor);
      required.push_back(is_required);
    }

    Call::Tensors& tensors;
    Required& required;
    bool takes;
  };

  // The global lists and the module's own. Either may be null.
  using Lists = std::array<const HookLists*, 2>;

  // Returns whether the inputs may have been replaced.
  bool run_before_body();
  void run_after_body();
  bool run_early_entries();
  void read_forward_hooks();
  void run(HookEntry& entry);
  void refuse(const Call::Tensors& tensors, const Required& required, const char* name) const;
  void finish_an_observer();

  // First, so that the lists outlive what they have opened and are released last.
  std::array<std::shared_ptr<const HookLists>, 2> first_lists_, later_lists_;
  std::shared_ptr<void> scope_;
  Call call_;
  Required required_inputs_, required_outputs_;
  std::unique_ptr<BackwardSetup> backward_;
  std::optional<Lists> forward_lists_;
  size_t forward_hooks_started_ = 0;
  size_t observers_open_ = 0;
  Substitute* substitute_ = nullptr;
  uint8_t first_flags_ = 0;
  bool has_audience_ = false;
};

// Chooses between a module's compiled body and its original. Run the choice while this lives.
class BodyChoice {
 public:
  BodyChoice(Substitute& substitute, const std::type_info& body_type);
  BodyChoice(const BodyChoice&) = delete;
  BodyChoice& operator=(const BodyChoice&) = delete;
  ~BodyChoice();

  // A std::function of `body_type`, or null for the original.
  const void* compiled() const { return compiled_; }

 private:
  struct Rehearsal;

  Substitute& substitute_;
  const BodyChoice* outer_;
  const void* compiled_ = nullptr;
  std::unique_ptr<Rehearsal> rehearsal_;
};

// The one type under which a substitute is kept, however its parameters are spelt.
template <class Arg>
using BodyParameter =
    std::conditional_t<std::is_lvalue_reference_v<Arg>, Arg, const std::remove_reference_t<Arg>&>;
template <class Result, class... Args>
using CompiledBody = std::function<Result(BodyParameter<Args>...)>;

}  // namespace tenter::detail
