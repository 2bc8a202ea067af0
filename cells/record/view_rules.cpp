// Rules for views. LibTorch itself works out their sizes and strides, on a tensor without data.
#include "cells/record/rules.h"
#include "cells/record/symbolic_tensor.h"

namespace tenter::record {
namespace {

c10::IValue any_view(OperatorCall& call) {
  const at::Tensor& self = call.self();
  Symbols& symbols = call.tracer().symbols();
  if (!call["dtype"].isNone()) call.refuse("to another dtype");
  torch::jit::Stack stack = call.arguments().vec();
  {
    const Unrecorded unrecorded;
    const at::AutoDispatchBelowADInplaceOrView no_history;
    stack[0] = symbols.geometry_of(self);
    call.op().callBoxed(stack);
  }
  const auto view = [&](const c10::IValue& geometry) {
    // Nothing in it depends on the input.
    if (geometry.toTensor().numel() == 0) return self.new_zeros(geometry.toTensor().sizes());
    at::Tensor symbol = symbols.view(self, geometry.toTensor());
    if (!symbol.defined()) {
      call.refuse(c10::str("from shape ", self.sizes(), " to ", geometry.toTensor().sizes(),
                           ", which cuts the batch or overlaps itself"));
    }
    return symbol;
  };
  if (stack[0].isTensor()) return view(stack[0]);
  Tensors pieces;
  std::ranges::transform(stack[0].toListRef(), std::back_inserter(pieces), view);
  return pieces;
}

// Nearly every gated cell calls this, and the way through LibTorch takes three times as long.
c10::IValue chunk(OperatorCall& call) {
  const at::Tensor& self = call.self();
  const int64_t count = call["chunks"].toInt();
  if (self.dim() == 0 || count < 1) call.refuse("with these arguments");
  const int64_t dim = at::maybe_wrap_dim(call["dim"].toInt(), self.dim());
  const int64_t size = self.size(dim);
  const int64_t length = (size + count - 1) / count;
  if (dim == call.shape_of(self).batch.dim) return self.split(length, dim);
  c10::List<at::Tensor> pieces;
  pieces.reserve(std::min(count, size));
  for (int64_t first = 0; first < size; first += length) {
    pieces.push_back(
        call.tracer().symbols().narrow(self, dim, first, std::min(length, size - first)));
  }
  return pieces;
}

}  // namespace

void add_view_rules(Rules& rules) {
  add_rule(rules,
           {"view", "_unsafe_view", "_reshape_alias", "alias", "t", "transpose", "permute",
            "expand", "select", "slice", "squeeze", "unsqueeze", "split", "unsafe_split",
            "split_with_sizes", "unsafe_split_with_sizes", "unbind", "diagonal", "unfold"},
           any_view);
  rules["chunk"] = chunk;
  rules["detach"] = [](OperatorCall& call) {
    return call.tracer().symbols().detach(call.self().unsafeGetTensorImpl());
  };
}

}  // namespace tenter::record
