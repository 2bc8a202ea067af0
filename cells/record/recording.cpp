#include "cells/record/recording.h"

#include <algorithm>

#include "cells/record/interception.h"
#include "cells/record/module_bytes.h"
#include "cells/record/tracer.h"
#include "cells/record/running_rows.h"
#include "dispatch/hook_barrier.h"

namespace tenter::record {
namespace {

using Dtypes = std::vector<at::ScalarType>;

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

Obstacle hooked(const Hookable& module, const Cell& cell) {
  return {.reason = module.has_hooks() ? describe(module, cell) + " has hooks"
                                       : "a global hook is registered",
          .expected = true};
}

std::optional<std::string> unsupported_call(const Cell& cell, const detail::Sequence& sequence) {
  if (auto mode = active_dispatch_mode()) return mode;
  if (!is_plain(sequence.x) || !std::ranges::all_of(sequence.state, is_plain)) {
    return "the input or state is not a plain strided tensor, or has a forward gradient";
  }
  if (!detail::module_size(typeid(cell))) {
    return "the cell was passed as a base class, so it cannot be checked for side effects; "
           "construct the Recurrent from the cell's own type";
  }
  return std::nullopt;
}

void trace(Tracer& tracer, Cell& cell, const detail::Sequence& sequence,
           const Dtypes& state_dtypes) {
  const detail::HookBarrier barrier(
      [&](const Hookable& module) { tracer.stop(hooked(module, cell)); });
  try {
    const auto [symbolic_x, symbolic_state] = tracer.begin(sequence, state_dtypes);
    Step step;
    {
      // A fused step computes only running rows. As a symbol, this cannot be summed over the batch.
      const detail::RunningRows rows(
          [&] { return tracer.make(tracer.builder().literal(1), 1, at::kBool); });
      const Interception interception(tracer);
      step = cell.forward(symbolic_x, symbolic_state);
    }
    tracer.end(step);
  } catch (const Tracer::Stop&) {  // NOLINT(bugprone-empty-catch): the tracer has the reason.
  } catch (const std::exception& error) {
    // If the step is at fault and not the missing data, running it stepwise throws this again.
    const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
    const std::string text = torch_error != nullptr ? torch_error->msg() : error.what();
    tracer.note({"the step threw on tensors without data: " + text.substr(0, text.find('\n'))});
  }
}

Recording record_once(Cell& cell, const detail::Sequence& sequence, at::ScalarType dtype,
                      const Dtypes& state_dtypes, const OnDraw& on_draw) {
  const at::Tensor& x = sequence.x;
  const ModuleBytes before(cell);
  Tracer tracer(sequence.batch(), x.device(), dtype, on_draw);
  trace(tracer, cell, sequence, state_dtypes);

  const torch::nn::Module* changed = before.first_changed();
  TORCH_CHECK(changed == nullptr, "tenter: step() of ", cell.name(), " changes a member of ",
              describe(*changed, cell), ".", kSideEffectRemedy);
  TORCH_CHECK(!tracer.any_symbol_kept(), "tenter: step() of ", cell.name(),
              " keeps one of its tensors after it returns.", kSideEffectRemedy);
  TORCH_CHECK_VALUE(tracer.input_error().empty(), "tenter: ", cell.name(), " ",
                    tracer.input_error(),
                    "; the input has shape [steps, batch, features] = ", x.sizes(), ".");
  return std::move(tracer).recording();
}

}  // namespace

std::optional<Obstacle> hooks_on(const Cell& cell) {
  return cell.call_is_hooked() ? std::optional(hooked(cell, cell)) : std::nullopt;
}

Recording record_step(Cell& cell, const detail::Sequence& sequence, at::ScalarType dtype,
                      const OnDraw& on_draw) {
  if (Interception::is_active()) {
    return {.obstacle = {
                {.reason = "it is called in a step that is being recorded", .expected = true}}};
  }
  if (auto reason = unsupported_call(cell, sequence)) return {.obstacle = {{*std::move(reason)}}};
  Dtypes state_dtypes;
  for (const at::Tensor& tensor : sequence.state) state_dtypes.push_back(tensor.scalar_type());
  Recording recording = record_once(cell, sequence, dtype, state_dtypes, on_draw);

  // Under autocast a step may change its state's dtypes, and so those of the next step's results.
  for (int64_t step = 1; step < sequence.steps() && !recording.obstacle; ++step) {
    const Dtypes next(recording.result_dtypes.begin() + 1, recording.result_dtypes.end());
    if (next == std::exchange(state_dtypes, next)) break;
    Recording later = record_once(cell, sequence, dtype, state_dtypes, on_draw);
    if (later.obstacle) return later;
    if (later.graph != recording.graph || step > std::ssize(next)) {
      return {.obstacle = {{"the step changes its state's dtype, and then what it does"}}};
    }
    later.result_dtypes[0] = c10::promoteTypes(later.result_dtypes[0], recording.result_dtypes[0]);
    recording = std::move(later);
  }
  return recording;
}

Fit try_input(Cell& cell, const detail::Sequence& sequence) {
  const at::ScalarType dtype = sequence.x.scalar_type();
  Tracer tracer(sequence.batch(), sequence.x.device(), dtype);
  trace(tracer, cell, sequence, Dtypes(sequence.state.size(), dtype));
  const int64_t shortfall = tracer.shortfall();
  return {std::move(tracer).recording().obstacle, shortfall};
}

bool is_strided(const at::Tensor& tensor) {
  const c10::DispatchKeySet keys = tensor.key_set() - c10::autocast_dispatch_keyset -
                                   c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  const c10::DispatchKey key = keys.highestPriorityTypeId();
  return (key == c10::DispatchKey::CPU || key == c10::DispatchKey::CUDA) && tensor.has_storage();
}

bool is_plain(const at::Tensor& tensor) {
  return is_strided(tensor) && !tensor._fw_grad(/*level=*/0).defined();
}

}  // namespace tenter::record
