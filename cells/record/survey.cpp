#include "cells/record/survey.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/rand.h>

#include "cells/record/rules.h"
#include "cells/record/symbolic_tensor.h"

namespace tenter::record {

Survey::Survey(Tracer& tracer, const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments)
    : tracer_(tracer), op_(op) {
  const auto look_at = [&](const c10::IValue& value) {
    has_unplaced_input_ |= value.isTensor() && tracer.is_symbol(value.toTensor()) &&
                           tracer.symbols().is_unplaced(value.toTensor());
  };
  for (const c10::IValue& argument : arguments) {
    look_at(argument);
    if (argument.isList()) std::ranges::for_each(argument.toListRef(), look_at);
  }
  if (!op.schema().is_mutable()) {
    arguments_ = arguments.vec();
  } else if (is_in_place(op.schema()) && !op.hasTag(at::Tag::inplace_view) &&
             arguments[0].isTensor() && tracer.is_symbol(arguments[0].toTensor())) {
    written_ = arguments[0].toTensor().unsafeGetTensorImpl();
  }
}

// NOLINTBEGIN(misc-no-recursion): into lists, which hold no lists.
c10::IValue Survey::made_up(const c10::IValue& argument) const {
  if (argument.isList()) {
    c10::impl::GenericList list(argument.toList().elementType());
    for (const c10::IValue& item : argument.toListRef()) list.push_back(made_up(item));
    return list;
  }
  if (!argument.isTensor() || !argument.toTensor().defined()) return argument;
  const at::Tensor& tensor = argument.toTensor();
  // Random operators must leave the generator alone, and no operator may touch a real tensor.
  if (op_.hasTag(at::Tag::nondeterministic_seeded)) {
    return at::empty(tensor.sizes(), at::dtype(tensor.dtype()).device(at::kMeta));
  }
  if (!tracer_.is_symbol(tensor)) return tensor.clone();
  return at::rand(tensor.sizes(), at::make_generator<at::CPUGeneratorImpl>(1))
      .to(tracer_.device(), tensor.scalar_type());
}

c10::IValue Survey::symbolic(const c10::IValue& result) const {
  if (result.isTensorList()) {
    Tensors list;
    for (const c10::IValue& item : result.toListRef()) list.push_back(symbolic(item).toTensor());
    return list;
  }
  if (!result.isTensor()) throw Tracer::Stop();
  const at::Tensor& tensor = result.toTensor();
  if (!tensor.defined()) return result;
  // An operator that has a rule is mostly refused because it mixes rows.
  const bool has_rows = !has_unplaced_input_ &&
                        find_rule(base_name(op_.schema()), false) == nullptr && tensor.dim() > 0 &&
                        tensor.numel() > 0 && tensor.size(0) == tracer_.batch() &&
                        tracer_.holds(tensor.scalar_type());
  if (!has_rows) return tracer_.symbols().make_unplaced(tensor.sizes(), tensor.scalar_type());
  return tracer_.make(tracer_.builder().literal(0), tracer_.shape_of_rows(tensor.sizes().slice(1)),
                      tensor.scalar_type());
}
// NOLINTEND(misc-no-recursion)

void Survey::push_made_up_results(torch::jit::Stack& stack) {
  if (!tracer_.input_error().empty()) throw Tracer::Stop();
  if (written_ != nullptr) {
    stack.emplace_back(at::Tensor(
        c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(written_)));
    return;
  }
  const bool takes_tensors = std::ranges::any_of(arguments_, &c10::IValue::isTensor) ||
                             std::ranges::any_of(arguments_, &c10::IValue::isTensorList);
  if (!takes_tensors || op_.hasTag(at::Tag::dynamic_output_shape) ||
      !op_.schema().name().starts_with("aten::")) {
    throw Tracer::Stop();
  }
  torch::jit::Stack results;
  try {
    const Unrecorded unrecorded;
    const at::NoGradGuard no_grad;
    for (const c10::IValue& argument : arguments_) results.push_back(made_up(argument));
    op_.callBoxed(results);
  } catch (const std::exception&) {
    throw Tracer::Stop();
  }
  for (const c10::IValue& result : results) stack.push_back(symbolic(result));
}

}  // namespace tenter::record
