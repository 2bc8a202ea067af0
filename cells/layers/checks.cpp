#include "cells/layers/checks.h"

#include <ATen/autocast_mode.h>

#include <algorithm>

#include "cells/layers/stock_cells.h"
#include "cells/runtime/padding.h"
#include "cells/runtime/scan.h"

namespace tenter::detail {
namespace {

bool under_autocast(const at::Tensor& x) {
  const at::DeviceType type = x.device().type();
  return at::autocast::is_autocast_available(type) && at::autocast::is_autocast_enabled(type);
}

}  // namespace

bool mixes_precisions(const Cell& cell, const at::Tensor& x, const State& state) {
  const auto is_float = [](const at::Tensor& tensor) {
    return tensor.defined() && tensor.scalar_type() == at::kFloat;
  };
  return under_autocast(x) ||
         (c10::isReducedFloatingType(x.scalar_type()) && std::ranges::any_of(state, is_float) &&
          dynamic_cast<const StockCell*>(&cell) == nullptr);
}

at::ScalarType check_against_parameters(const torch::nn::Module& module, const at::Tensor& x,
                                        bool is_mixed) {
  std::vector<at::Tensor> parameters = module.parameters();
  std::erase_if(parameters, [](const at::Tensor& p) { return !p.is_floating_point(); });
  if (parameters.empty()) return x.scalar_type();

  const auto same_device = [&](const at::Tensor& p) { return p.device() == x.device(); };
  TORCH_CHECK_VALUE(std::ranges::any_of(parameters, same_device), "tenter: expected input on ",
                    parameters[0].device(), ", where the parameters of ", module.name(),
                    " are, but got ", x.device(), ". Move one of them with to().");
  if (!x.is_floating_point()) return parameters[0].scalar_type();

  const auto same_dtype = [&](const at::Tensor& p) { return p.dtype() == x.dtype(); };
  TORCH_CHECK_TYPE(std::ranges::any_of(parameters, same_dtype) || is_mixed,
                   "tenter: expected input of dtype ", parameters[0].scalar_type(),
                   ", as the parameters of ", module.name(), " are, but got ", x.scalar_type(),
                   ". Convert one of them with to().");
  return x.scalar_type();
}

std::string shape_of(const at::Tensor& tensor) {
  return tensor.defined() ? c10::str(tensor.sizes()) : "an undefined tensor";
}

void check_resets(const at::Tensor& resets, const at::Tensor& x) {
  TORCH_CHECK_VALUE(resets.sizes() == x.sizes().slice(0, 2), "tenter: expected resets of shape ",
                    x.sizes().slice(0, 2), ", like the input's first two axes, but got ",
                    resets.sizes(), ".");
}

namespace {

State first_state(const Cell& cell, const at::Tensor& x, int64_t batch, const State& state) {
  const bool is_mixed = mixes_precisions(cell, x, state);
  const at::ScalarType dtype = check_against_parameters(cell, x, is_mixed);
  if (state.empty()) return cell.zero_state(batch, at::device(x.device()).dtype(dtype));
  check_state(cell, state, batch, x.device(), "the state");
  for (const at::Tensor& tensor : state) {
    // Beside real numbers, a state may hold counts, flags or complex numbers.
    const bool is_comparable = tensor.is_floating_point() && c10::isFloatingType(dtype);
    TORCH_CHECK_TYPE(tensor.scalar_type() == dtype || !is_comparable || is_mixed,
                     "tenter: expected a state of dtype ", dtype, ", but got ",
                     tensor.scalar_type(), ". Convert it with to().");
  }
  return state;
}

}  // namespace

void check_state(const Cell& cell, const State& state, int64_t batch, at::Device device,
                 const char* role) {
  const StateShapes& shapes = cell.state_shapes();
  TORCH_CHECK_VALUE(state.size() == shapes.size(), "tenter: expected ", role, " to have ",
                    shapes.size(), " tensor(s), as ", cell.name(), " declares, but got ",
                    state.size(), ".");
  for (size_t i = 0; i < shapes.size(); ++i) {
    at::DimVector expected{batch};
    expected.append(shapes[i].begin(), shapes[i].end());
    const at::Tensor& tensor = state[i];
    TORCH_CHECK_VALUE(tensor.defined() && tensor.sizes() == at::IntArrayRef(expected),
                      "tenter: expected tensor ", i, " of ", role, " to be [batch, ",
                      expected.size() == 2 ? "width" : "...", "] = ", at::IntArrayRef(expected),
                      " for ", cell.name(), ", but got ", shape_of(tensor), ".");
    TORCH_CHECK_VALUE(tensor.device() == device, "tenter: expected tensor ", i, " of ", role,
                      " on ", device, ", like the input, but got ", tensor.device(),
                      ". Move it with to().");
  }
}

CellSequence check_sequence(const Cell& cell, const RecurrentOptions& options, const at::Tensor& x,
                            const State& state, const SequenceOptions& extra) {
  // Token numbers need no axis of features.
  TORCH_CHECK_VALUE(x.defined() && x.dim() >= (x.is_floating_point() ? 3 : 2),
                    "tenter: expected input of shape ",
                    options.batch_first ? "[batch, steps, features]" : "[steps, batch, features]",
                    ", but got ", shape_of(x), ". For a single sequence, add the batch axis with ",
                    options.batch_first ? "unsqueeze(0)." : "unsqueeze(1).");
  const int64_t batch = x.size(options.batch_first ? 0 : 1);
  for (const at::Tensor& constant : extra.constants) {
    TORCH_CHECK_VALUE(constant.defined() && constant.dim() > 0 && constant.size(0) == batch,
                      "tenter: expected each constant to have the batch's ", batch,
                      " rows, but got ", shape_of(constant),
                      ". Use expand() for one that all rows share.");
  }
  const State first = first_state(cell, x, batch, state);
  CellSequence checked{runtime::make_sequence(Tensors(first.begin(), first.end()), {x},
                                              {.reverse = options.reverse,
                                               .batch_first = options.batch_first,
                                               .lengths = extra.lengths,
                                               .resets = extra.resets,
                                               .reset_to = extra.reset_to,
                                               .segment_steps = options.segment_steps}),
                       extra.constants};
  if (extra.lengths.defined()) {
    // The step may multiply a whole constant by a weight, whose gradient then reads every row.
    for (at::Tensor& constant : checked.constants) {
      constant = runtime::fill_empty_rows(constant, checked.sequence.lengths);
    }
  }
  return checked;
}

}  // namespace tenter::detail
