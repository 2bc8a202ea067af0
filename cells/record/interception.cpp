#include "cells/record/interception.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/library.h>

#include <algorithm>
#include <bit>

#include "cells/record/rules.h"
#include "cells/record/spelling.h"
#include "cells/record/survey.h"
#include "cells/record/tracer.h"

namespace tenter::record {
namespace {

thread_local Tracer* current_tracer = nullptr;
// While an operator is taken apart, its name: that is the one that the user knows.
thread_local const std::string* outermost_operator = nullptr;

// Not copies, which would count as holders.
using TensorPointers = c10::SmallVector<const at::Tensor*, 6>;

TensorPointers tensors_in(c10::ArrayRef<c10::IValue> values) {
  TensorPointers tensors;
  const auto add = [&](const c10::IValue& value) {
    if (value.isTensor() && value.toTensor().defined()) tensors.push_back(&value.toTensor());
  };
  for (const c10::IValue& value : values) {
    add(value);
    if (value.isList()) std::ranges::for_each(value.toListRef(), add);
  }
  return tensors;
}

bool has_no_data(const at::Tensor* tensor) {
  return tensor->key_set().has(kRecordingKey) ||
         (tensor->layout() == at::kStrided && !tensor->has_storage());
}

bool are_views(const TensorPointers& results, const TensorPointers& inputs) {
  const auto is_view = [&](const at::Tensor* result) {
    return result->has_storage() && result->is_alias_of(*inputs[0]);
  };
  return inputs.size() == 1 && inputs[0]->has_storage() && !results.empty() &&
         std::ranges::all_of(results, is_view);
}

void run_unrecorded(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Unrecorded unrecorded;
  op.callBoxed(stack);
}

// One operator call inside a step.
class Intercepted {
 public:
  Intercepted(const c10::OperatorHandle& op, torch::jit::Stack* stack, Tracer& tracer)
      : op_(op),
        stack_(stack),
        tracer_(tracer),
        arguments_(torch::jit::last(*stack, op.schema().arguments().size())),
        is_outermost_(outermost_operator == nullptr) {
    if (is_outermost_) outermost_operator = &op.schema().name();
  }
  Intercepted(const Intercepted&) = delete;
  Intercepted& operator=(const Intercepted&) = delete;
  ~Intercepted() {
    if (is_outermost_) outermost_operator = nullptr;
  }

  void run() {
    tracer_.functions().note_operator(op_.schema().name());
    // A custom backward sees the grad mode off, as it would. A second derivative needs its history.
    const at::AutoGradMode grad_mode(at::GradMode::is_enabled() ||
                                     tracer_.functions().is_in_backward());
    if (at::GradMode::is_enabled() && !tracer_.grad_mode())
      refuse("runs with gradients switched on");
    if (torch::autograd::get_current_graph_task_id() != tracer_.graph_task()) {
      tracer_.refuse(Tracer::kRunsAutograd);
    }
    // set_data() asks this before it changes a tensor, and nothing else of it comes here.
    if (op_.schema().name() == "aten::_has_compatible_shallow_copy_type") {
      tracer_.refuse("the step calls set_data()");
    }
    bool on_symbols = false;
    bool reads_function_result = false;
    const TensorPointers inputs = tensors_in(arguments_);
    for (const at::Tensor* input : inputs) {
      const bool is_symbol = tracer_.is_symbol(*input);
      if (has_no_data(input) && !is_symbol) refuse("takes a tensor of another recording");
      on_symbols |= is_symbol;
      reads_function_result |= is_symbol && input->grad_fn() != nullptr;
      is_complex_ |= input->is_complex();
    }
    CustomFunctions& functions = tracer_.functions();
    if (tracer_.grad_is_paused()) {
      functions.note_pause();
    } else if (reads_function_result || (functions.may_be_new() && op_.schema().is_mutable())) {
      const std::string* caller = std::exchange(outermost_operator, nullptr);
      const auto restore = c10::make_scope_exit([&] { outermost_operator = caller; });
      functions.join_graph();
    }

    if (op_.hasTag(at::Tag::nondeterministic_seeded)) {
      note_numbers();
    } else if (!on_symbols) {
      return run_for_real();
    }
    // LibTorch may read these through a pointer, as tensor_split does its indices.
    for (const at::Tensor* input : inputs) {
      if (!input->is_floating_point() && !tracer_.is_symbol(*input)) tracer_.note_work_on(*input);
    }
    if (!is_outermost_ || !tracer_.surveys()) return record();
    Survey survey(tracer_, op_, arguments_);
    const size_t below = stack_->size() - arguments_.size();
    try {
      if (!survey.has_unplaced_input()) return record();
      if (find_rule(base_name(op_.schema()), is_complex_) == nullptr &&
          !op_.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd)) {
        refuse("has no fused form");
      }
    } catch (const Tracer::Stop&) {  // NOLINT(bugprone-empty-catch): the tracer has the reason.
    }
    stack_->resize(below);
    survey.push_made_up_results(*stack_);
  }

 private:
  [[noreturn]] void refuse(const char* why) {
    tracer_.refuse(c10::str(*outermost_operator, " ", why));
  }

  void record() {
    if (std::ranges::any_of(op_.schema().arguments(), &c10::Argument::is_out)) {
      refuse("has no fused form with an out argument");
    }
    if (autocast() || apply_rule() || take_apart()) return;
    if (op_.hasTag(at::Tag::nondeterministic_seeded)) refuse("is random, and has no fused form");
    refuse(is_complex_ ? "has no fused form on complex numbers" : "has no fused form");
  }

  bool apply_rule() {
    const c10::FunctionSchema& schema = op_.schema();
    is_complex_ |= std::ranges::any_of(arguments_, &c10::IValue::isComplexDouble);
    const Rule* rule = find_rule(base_name(schema), is_complex_);
    if (rule == nullptr) return false;
    const at::DeviceType device = tracer_.device().type();
    OperatorCall call(tracer_, op_, arguments_, *outermost_operator,
                      at::autocast::is_autocast_enabled(device)
                          ? std::optional(at::autocast::get_autocast_dtype(device))
                          : std::nullopt);
    // What a rule calls is part of one operator, whose dtypes are settled.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    c10::IValue result = is_in_place(schema) ? in_place(*rule, call) : (*rule)(call);
    torch::jit::drop(*stack_, arguments_.size());
    if (result.isTuple()) {
      std::ranges::copy(result.toTupleRef().elements(), std::back_inserter(*stack_));
    } else {
      stack_->push_back(std::move(result));
    }
    return true;
  }

  // A rule gives a new tensor, which is then written to the first argument.
  at::Tensor in_place(const Rule& rule, OperatorCall& call) {
    // That changes a tensor's shape or history, which a symbol keeps for life.
    if (op_.hasTag(at::Tag::inplace_view)) call.refuse("in place");
    c10::IValue& self = *(stack_->end() - std::ssize(arguments_));
    at::Tensor real;
    if (!tracer_.is_symbol(self.toTensor())) {
      // The graph captures what the rule reads, which could then not become a symbol.
      real = self.toTensor();
      self = real.clone();
    }
    const at::Tensor result = rule(call).toTensor();
    if (real.defined()) self = std::move(real);
    const at::Tensor& target = self.toTensor();
    if (result.sizes() != target.sizes() ||
        !c10::canCast(result.scalar_type(), target.scalar_type())) {
      call.refuse("in place on a tensor of another shape or dtype");
    }
    const Shape& shape = call.shape_of(result);
    if (!tracer_.is_symbol(target)) tracer_.symbols().turn_into_symbol(target, shape);
    Symbols& symbols = tracer_.symbols();
    const auto part = [&](bool imaginary) {
      if (imaginary && !result.is_complex()) return tracer_.builder().literal(0);
      return cast(tracer_, symbols.read(result, tracer_.shape_of(target), imaginary),
                  c10::toRealValueType(result.scalar_type()),
                  c10::toRealValueType(target.scalar_type()));
    };
    const ir::Expr value = part(/*imaginary=*/false);
    symbols.write(target, value, target.is_complex() ? part(/*imaginary=*/true) : ir::Expr());
    return target;
  }

  // Autocast's own kernel casts the arguments, and calls the operator again with autocast off.
  bool autocast() {
    const at::DeviceType device = tracer_.device().type();
    const c10::DispatchKey key = at::autocast::get_autocast_dispatch_key_from_device_type(device);
    if (!at::autocast::is_autocast_enabled(device) || !op_.hasKernelForDispatchKey(key)) {
      return false;
    }
    op_.callBoxedForDispatchKey(key, *stack_);
    return true;
  }

  // Autograd, too, sees such an operator only as the calls that it makes.
  bool take_apart() {
    constexpr c10::DispatchKey kComposite = c10::DispatchKey::CompositeImplicitAutograd;
    if (!op_.hasKernelForDispatchKey(kComposite)) return false;
    op_.callBoxedForDispatchKey(kComposite, *stack_);
    return true;
  }

  void note_numbers() {
    tracer_.note_real_work(reinterpret_cast<uintptr_t>(&op_.schema()));
    const auto note = [&](const c10::IValue& value) {
      if (value.isDouble() || value.isInt() || value.isBool()) {
        tracer_.note_real_work(std::bit_cast<uint64_t>(value.toScalar().toDouble()));
      }
    };
    for (const c10::IValue& argument : arguments_) {
      note(argument);
      if (argument.isList()) std::ranges::for_each(argument.toListRef(), note);
    }
  }

  void run_for_real() {
    const std::string& name = op_.schema().name();
    if (!name.starts_with("aten::")) refuse("is not an ATen operator");
    note_numbers();
    // The call takes its arguments off the stack.
    const c10::SmallVector<c10::IValue, 8> arguments(arguments_.begin(), arguments_.end());
    const TensorPointers inputs = tensors_in(arguments);
    for (const at::Tensor* input : inputs) tracer_.note_real_tensor(*input);
    const std::optional<int> training = op_.schema().argumentIndexWithName("training");
    for (size_t i = 0; i < arguments.size(); ++i) {
      const c10::Argument& formal = op_.schema().arguments()[i];
      // The normalisations update their statistics without declaring it.
      const bool written =
          (formal.alias_info() != nullptr && formal.alias_info()->isWrite()) ||
          (formal.name() == "running_mean" && (!training || arguments[*training].toBool()));
      if (!written) continue;
      for (const at::Tensor* target : tensors_in(arguments[i])) {
        if (!tracer_.real_tensors().is_writable(*target)) {
          refuse("writes to a tensor that the step did not make, or has already used");
        }
      }
    }
    run_unrecorded(op_, stack_);
    const TensorPointers results =
        tensors_in(torch::jit::last(*stack_, op_.schema().returns().size()));
    // A view that a custom function gives has that function's gradient.
    if (!are_views(results, inputs) || tracer_.grad_is_paused()) {
      for (const at::Tensor* input : inputs) tracer_.note_work_on(*input);
    }
    for (const at::Tensor* result : results) {
      tracer_.real_tensors().note_result(*result, inputs,
                                         name == "aten::detach" || tracer_.grad_is_paused());
      // Or two recordings would differ by what the memory happened to hold.
      if (name.find("empty") != std::string::npos) {
        const Unrecorded unrecorded;
        result->detach().zero_();
      }
    }
  }

  const c10::OperatorHandle& op_;
  torch::jit::Stack* stack_;
  Tracer& tracer_;
  c10::ArrayRef<c10::IValue> arguments_;
  bool is_outermost_;
  bool is_complex_ = false;
};

void intercept(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  // A thread that the step starts inherits the key, but not the tracer.
  if (current_tracer == nullptr &&
      std::ranges::none_of(tensors_in(torch::jit::last(*stack, op.schema().arguments().size())),
                           has_no_data)) {
    run_unrecorded(op, stack);
  } else {
    Intercepted(op, stack, Interception::tracer()).run();
  }
}

}  // namespace

// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericMode, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&intercept>());
}

Interception::Interception(Tracer& tracer)
    : outer_(std::exchange(current_tracer, &tracer)),
      autocast_cached_(at::autocast::is_autocast_cache_enabled()) {
  at::autocast::set_autocast_cache_enabled(false);  // It would take symbols for weights.
}

Interception::~Interception() {
  at::autocast::set_autocast_cache_enabled(autocast_cached_);
  current_tracer = outer_;
}

bool Interception::is_active() { return current_tracer != nullptr; }

Tracer& Interception::tracer() {
  TORCH_CHECK(
      current_tracer != nullptr,
      "tenter: this tensor comes from the recording of a cell's step and has no data. Use it "
      "only inside step(), on the calling thread, or run the cell with ",
      spelling.fusion_off, ".");
  return *current_tracer;
}

}  // namespace tenter::record
