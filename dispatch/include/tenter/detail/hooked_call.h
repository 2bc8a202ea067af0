// The part of a call with hooks, observers or a substitute that does not depend on the signature.
#pragma once

#include <tenter/export.h>
#include <tenter/flatten.h>
#include <tenter/hookable.h>

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace tenter::detail {

class BackwardSetup;
class HookBarrier;
class HookEntry;
class Substitute;
class TracedBackward;
struct HookLists;

// An argument that is one read-only tensor. It is not copied: once the call has begun, this points
// into Call::inputs.
struct TENTER_API LentTensor {
  const at::Tensor* tensor;
};

class TENTER_API HookedCall {
 public:
  explicit HookedCall(Hookable& module) : call_(module), has_audience_(start()) {}

  // If not, only the body is left to run.
  bool has_audience() const { return has_audience_; }

  template <class... Args>
  [[gnu::always_inline]] void before_body(std::span<const Argument> arguments, Args&... args) {
    call_.arguments_ = arguments;
    (gather_input(args), ...);
    input_count_ = call_.inputs.size();
    [[maybe_unused]] const bool replaced = extras_ && run_early_entries();
    call_.body_started_ = true;
    [[maybe_unused]] const at::Tensor* next = call_.inputs.data();
    (hand_over(args, next, replaced), ...);
  }

  template <class... Result>
  [[gnu::always_inline]] void after_body(Result&... result) {
    // A user's Flatten may skip what is undefined, so only a lone tensor is moved from.
    [[maybe_unused]] constexpr bool kTakes = (std::is_same_v<Result, at::Tensor> && ...);
    (for_each_tensor(result, Gather<kTakes>{call_.outputs, input_count_, may_be_absent_}), ...);
    output_count_ = call_.outputs.size();
    run_after_body();
    [[maybe_unused]] at::Tensor* next = call_.outputs.data();
    (for_each_tensor(result, [&](at::Tensor& tensor) { tensor = std::move(*next++); }), ...);
  }

  // Runs the always_call hooks and observers that an exception has cut off. Their own errors become
  // warnings.
  void unwind();

  // Null if there is none.
  Substitute* substitute() const { return extras_ ? extras_->substitute : nullptr; }

 private:
  // The global lists and the module's own. Either may be null.
  using Lists = std::array<std::shared_ptr<const HookLists>, 2>;

  // What a call needs only if it has more than forward hooks.
  struct Extras {
    explicit Extras(Lists lists);
    ~Extras();

    Lists lists;  // First, so that they outlive what they have opened.
    std::shared_ptr<void> scope;
    std::unique_ptr<BackwardSetup> backward;
    Substitute* substitute = nullptr;
    size_t observers_open = 0;
    HookBarrier* barrier = nullptr;  // Inside a step that is being recorded.
    std::unique_ptr<TracedBackward> traced_backward;
  };

  template <bool kTakes = false>
  struct Gather {
    void operator()(at::Tensor& tensor) const { add(tensor, !tensor.defined()); }
    void operator()(at::Tensor& tensor, MayBeAbsent /*tag*/) const { add(tensor, true); }
    template <class Tensor>
    [[gnu::always_inline]] void add(Tensor& tensor, bool is_optional) const {
      if (C10_UNLIKELY(is_optional)) may_be_absent.push_back(first_place + tensors.size());
      if constexpr (kTakes) {
        tensors.emplace_back(std::move(tensor));
      } else {
        tensors.emplace_back(tensor);
      }
    }

    Call::Tensors& tensors;
    size_t first_place;
    std::vector<size_t>& may_be_absent;
  };

  template <class Arg>
  [[gnu::always_inline]] void gather_input(Arg& arg) {
    const Gather<> gather{call_.inputs, 0, may_be_absent_};
    if constexpr (std::is_same_v<Arg, LentTensor>) {
      gather.add(*arg.tensor, !arg.tensor->defined());
    } else {
      for_each_tensor(arg, gather);
    }
  }

  static void hand_over(LentTensor& arg, const at::Tensor*& next, bool /*replaced*/) {
    arg.tensor = next++;
  }
  template <class Arg>
  static void hand_over(Arg& arg, const at::Tensor*& next, bool replaced) {
    for_each_tensor(arg, [&](at::Tensor& tensor) {
      if (replaced) tensor = *next;
      ++next;
    });
  }

  // Returns whether there is an audience.
  bool start();
  bool start_recorded(HookBarrier& barrier);
  void open_extras(Lists all);
  // Returns whether the inputs may have been replaced.
  bool run_early_entries();
  void run_after_body();
  void run_after_recorded_body();
  void run_forward_hooks(const Lists& lists);
  void run_or_trace(HookEntry& entry);
  void run_always_call_hooks(const Lists& lists, size_t skipped);
  void run(HookEntry& entry);
  void check(const Call::Tensors& tensors, size_t first_place, size_t count,
             const char* name) const;
  void finish_an_observer();

  std::optional<Extras> extras_;
  Call call_;
  size_t input_count_ = 0;
  size_t output_count_ = 0;
  // The places, among the inputs and then the outputs, where a hook may leave no tensor. Ascending.
  std::vector<size_t> may_be_absent_;
  bool forward_hooks_ran_ = false;
  bool has_audience_;  // Last, because start() needs the others.
};

// Chooses between a module's compiled body and its original. Run the choice while this lives.
class TENTER_API BodyChoice {
 public:
  BodyChoice(Substitute& substitute, const std::type_info& body_type);
  BodyChoice(const BodyChoice&) = delete;
  BodyChoice& operator=(const BodyChoice&) = delete;
  ~BodyChoice();

  // A std::function of `body_type`, or null for the original.
  const void* compiled() const { return compiled_; }

  // In grad mode, a compiled body has to show once that it has a backward pass. If this returns
  // true, pass its results to accept_compiled().
  bool begin_backward_check(const std::vector<at::Tensor>& inputs);
  // If not, run the original as well. It may leave out the same tensors.
  bool accept_compiled(const std::vector<at::Tensor>& results);
  void compare_with_original(const std::vector<at::Tensor>& results);

 private:
  struct Rehearsal;
  struct BackwardCheck;

  void accept_backward();

  Substitute& substitute_;
  const BodyChoice* outer_;
  const void* compiled_ = nullptr;
  std::unique_ptr<Rehearsal> rehearsal_;
  std::unique_ptr<BackwardCheck> check_;
};

// The one type under which a substitute is kept, however its parameters are spelt.
template <class Arg>
using BodyParameter =
    std::conditional_t<std::is_lvalue_reference_v<Arg>, Arg, const std::remove_reference_t<Arg>&>;
template <class Result, class... Args>
using CompiledBody = std::function<Result(BodyParameter<Args>...)>;

}  // namespace tenter::detail
