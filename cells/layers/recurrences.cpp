#include "cells/layers/recurrences.h"

#include "cells/layers/built_in.h"
#include "cells/layers/checks.h"
#include "cells/layers/module_bytes.h"
#include "cells/layers/recording_barrier.h"
#include "cells/layers/stock_cells.h"

namespace tenter::detail {
namespace {

// As the Recurrent that holds the cell names it.
std::string describe(const torch::nn::Module& module, const Cell& cell) {
  if (&module == &cell) return "\"cell\"";
  for (const auto& item : cell.named_modules("cell", /*include_self=*/false)) {
    const auto* hookable = item.value()->as<Hookable>();
    if (item.value().get() == &module || (hookable != nullptr && hookable->adopted() == &module)) {
      return '"' + item.key() + '"';
    }
  }
  return "an unregistered " + module.name();
}

}  // namespace

Scanned CellRecurrence::step(const Tensors& state, const Tensors& x) {
  Step next = cell_.forward(
      x[0], constants_.empty() ? State(state) : State(state).with_constants(constants_));
  return {Tensors(next.state.begin(), next.state.end()), {std::move(next.output)}};
}

const std::type_info* CellRecurrence::author() const {
  return is_built_in(cell_) ? nullptr : &typeid(cell_);
}

std::optional<record::FixedStep> CellRecurrence::fixed_step() const {
  const auto* stock = dynamic_cast<const StockCell*>(&cell_);
  if (stock == nullptr || !stock->call_is_plain() || !constants_.empty()) return std::nullopt;
  return record::FixedStep{
      {reinterpret_cast<int64_t>(stock->equations().data())},  // A name, in static memory.
      {&stock->weight_ih, &stock->weight_hh, &stock->bias_ih, &stock->bias_hh, &stock->weight_hr}};
}

std::optional<record::Obstacle> CellRecurrence::obstacle() const {
  if (has_untraced_hooks(cell_)) return obstacle_of_hooks(cell_, describe(cell_, cell_));
  if (module_size(typeid(cell_))) return std::nullopt;
  return record::Obstacle{
      "the cell was passed as a base class, so it cannot be checked for side effects; construct "
      "the Recurrent from the cell's own type"};
}

void CellRecurrence::watch(absl::FunctionRef<void()> record,
                           absl::FunctionRef<void(record::Obstacle)> stop) {
  const ModuleBytes before(cell_);
  {
    const auto by_path = [&](const Hookable& module) { return describe(module, cell_); };
    RecordingBarrier barrier(by_path, stop, observers_ == Observers::kShown);
    record();
    barrier.check_for_side_effects();
  }
  const torch::nn::Module* changed = before.first_changed();
  TORCH_CHECK(changed == nullptr, "tenter: step() of ", cell_.name(), " changes a member of ",
              describe(*changed, cell_), ".", record::kSideEffectRemedy);
}

FunctionRecurrence::FunctionRecurrence(const ScanStep& step, Observers observers)
    : step_(step), observers_(observers) {
  TORCH_CHECK_VALUE(step, "tenter: expected a step for scan(), but got an empty function.");
}

Scanned FunctionRecurrence::step(const Tensors& state, const Tensors& x) {
  Scanned next = step_(state, x);
  TORCH_CHECK_VALUE(next.state.size() == state.size(),
                    "tenter: expected the step to return a state of ", state.size(),
                    " tensor(s), as it was given, but got ", next.state.size(),
                    ". It returns {state, outputs}.");
  for (size_t i = 0; i < state.size(); ++i) {
    TORCH_CHECK_VALUE(next.state[i].defined() && next.state[i].sizes() == state[i].sizes(),
                      "tenter: expected tensor ", i, " of the state to keep its shape ",
                      state[i].sizes(), ", but the step returned ", shape_of(next.state[i]), ".");
  }
  const int64_t batch = (state.empty() ? x : state)[0].size(0);
  for (size_t i = 0; const at::Tensor& output : next.outputs) {
    TORCH_CHECK_VALUE(output.defined() && output.dim() > 0 && output.size(0) == batch,
                      "tenter: expected output ", i, " of the step to have the batch's ", batch,
                      " rows, but got ", shape_of(output), ".");
    ++i;
  }
  return next;
}

void FunctionRecurrence::watch(absl::FunctionRef<void()> record,
                               absl::FunctionRef<void(record::Obstacle)> stop) {
  const auto by_type = [](const Hookable& module) { return "a " + module.name() + " in the step"; };
  RecordingBarrier barrier(by_type, stop, observers_ == Observers::kShown);
  record();
  barrier.check_for_side_effects();
}

}  // namespace tenter::detail
