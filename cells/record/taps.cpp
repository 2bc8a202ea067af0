#include "cells/record/taps.h"

#include "cells/record/interception.h"
#include "cells/record/tracer.h"

namespace tenter::record {
namespace {

// As in RowType.
ir::Expr whole_row(Tracer& tracer, const at::Tensor& symbol) {
  const auto part = [&](bool imaginary) {
    return tracer.symbols().read(symbol, tracer.shape_of(symbol), imaginary);
  };
  return symbol.is_complex() ? tracer.builder().cat(std::array{part(false), part(true)})
                             : part(false);
}

}  // namespace

void tap(const Tensors& tensors, TapReceiver receiver) {
  Interception::tracer().taps().add(tensors, std::move(receiver), /*of_gradients=*/false);
}

void tap_gradients(const Tensors& gradients, TapReceiver receiver) {
  Interception::tracer().taps().add(gradients, std::move(receiver), /*of_gradients=*/true);
}

at::Tensor has_nan(const Tensors& tensors) {
  Tracer& tracer = Interception::tracer();
  ir::Builder& builder = tracer.builder();
  ir::Expr count = builder.literal(0);
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.defined() || !(tensor.is_floating_point() || tensor.is_complex())) continue;
    if (tracer.is_symbol(tensor)) {
      const ir::Expr row = builder.detach(whole_row(tracer, tensor));
      count = count + builder.sum(Ne(row, row), {row.width(), 1});
    } else {
      const Unrecorded unrecorded;
      count = count + tracer.scalar(tensor.detach().isnan().any().item<double>());
    }
  }
  return tracer.make(Ne(count, builder.literal(0)), tracer.shape_of_rows({}), at::kBool);
}

void Taps::add(const Tensors& tensors, TapReceiver receiver, bool of_gradients) {
  if (of_gradients && ignores_gradients) return;
  if (!of_gradients && tracer_.functions().is_in_backward())
    tracer_.refuse("a module that is watched is called in a backward pass");
  Tap tap{.of_gradients = of_gradients, .receiver = std::move(receiver)};
  for (const at::Tensor& tensor : tensors) {
    Tap::Place& place = tap.places.emplace_back();
    if (!tensor.defined()) continue;
    if (!tracer_.is_symbol(tensor)) {
      if (of_gradients) tracer_.refuse("a captured gradient is the same at each step");
      const Unrecorded unrecorded;
      place.fixed = tensor.detach().clone();
      continue;
    }
    const ir::Expr row = tracer_.builder().detach(whole_row(tracer_, tensor));
    place.shape = tracer_.shape_of(tensor);
    place.dtype = tensor.scalar_type();
    if (of_gradients) {
      place.index = tracer_.add_unread_input(row.width());
      gradients_.push_back({tap.places.size() - 1, place.index, row});
    } else {
      place.index = static_cast<int>(rows_.size());
      rows_.push_back(row);
    }
  }
  taps_.push_back(std::move(tap));
}

}  // namespace tenter::record
