#include <tenter/parametrize.h>
#include <tenter/recurrent.h>

#include "cells/layers/checks.h"
#include "cells/layers/recurrences.h"
#include "cells/layers/stock_cells.h"
#include "cells/layers/stream_engine.h"
#include "cells/runtime/scan.h"
#include "cells/runtime/side_by_side.h"
#include "dispatch/current_sequence.h"
#include "module/tools/uncomputed.h"

namespace tenter {
namespace {

runtime::Settings settings_of(const RecurrentOptions& options, const Cell& cell) {
  const bool is_drop_in = dynamic_cast<const detail::StockCell*>(&cell) != nullptr;
  return {options.fusion, options.schedule, options.segment_steps,
          is_drop_in ? at::Float32Op::RNN : at::Float32Op::MATMUL};
}

}  // namespace

RecurrentImpl::Result RecurrentImpl::forward(const at::Tensor& x, const State& state,
                                             const SequenceOptions& extra) {
  const auto body = [this](const auto&... held) { return run(held...); };
  return detail::dispatch<Result>(*this, body, x, state, extra);
}

Plan RecurrentImpl::explain(const at::Tensor& x, const State& state, const SequenceOptions& extra) {
  return preview(x, state, extra).plan;
}

RecurrentImpl::Preview RecurrentImpl::preview(const at::Tensor& x, const State& state,
                                              const SequenceOptions& extra) {
  const detail::UncomputedParametrizations uncomputed(*this);
  auto [sequence, constants] = detail::check_sequence(*cell_, options, x, state, extra);
  detail::CellRecurrence recurrence(*cell_, std::move(constants));
  const runtime::Choice choice =
      runtime::choose_path(recurrence, sequence, settings_of(options, *cell_), /*survey=*/true);
  if (choice.obstacle) return {plan_of(choice)};
  const int output = choice.launch.signature().slots(ir::Role::kOutput)[0];
  return {
      plan_of(choice),
      at::dtype(choice.outputs[0].dtype).requires_grad(choice.launch.is_differentiable(output))};
}

RecurrentImpl::Result RecurrentImpl::run(const at::Tensor& x, const State& state,
                                         const SequenceOptions& extra) {
  const CachedParametrizations cached(*this);
  auto [sequence, constants] = detail::check_sequence(*cell_, options, x, state, extra);
  detail::CellRecurrence recurrence(*cell_, std::move(constants));
  const detail::CurrentSequence current({sequence.steps, sequence.lengths, sequence.reverse});
  auto [last, outputs] = runtime::scan(recurrence, sequence, settings_of(options, *cell_),
                                       [&] { return !warned_->exchange(true); });
  return {options.batch_first ? outputs[0].transpose(0, 1) : outputs[0], State(std::move(last))};
}

std::optional<std::array<RecurrentImpl::Result, 2>> RecurrentImpl::run_side_by_side(
    const std::array<RecurrentImpl*, 2>& layers, const at::Tensor& x,
    std::span<const State, 2> states, const std::array<SequenceOptions, 2>& extras) {
  const auto is_usual = [](const RecurrentImpl* layer) {
    return layer->call_is_plain() && !layer->options.batch_first;
  };
  if (!runtime::leaves_threads_idle(x.device(), x.size(1)) ||
      !std::ranges::all_of(layers, is_usual))
    return std::nullopt;
  const auto check = [&](int i) {
    return detail::check_sequence(*layers[i]->cell_, layers[i]->options, x, states[i], extras[i]);
  };
  std::array checked{check(0), check(1)};
  std::array recurrences{
      detail::CellRecurrence(*layers[0]->cell_, std::move(checked[0].constants)),
      detail::CellRecurrence(*layers[1]->cell_, std::move(checked[1].constants))};
  const auto direction = [&](int i) -> runtime::Direction {
    return {recurrences[i], checked[i].sequence,
            settings_of(layers[i]->options, *layers[i]->cell_)};
  };
  auto both = runtime::scan_side_by_side({direction(0), direction(1)});
  if (!both) return std::nullopt;
  const auto result = [&](int i) {
    return Result((*both)[i].outputs[0], State(std::move((*both)[i].state)));
  };
  return std::array{result(0), result(1)};
}

Stream RecurrentImpl::stream(const StreamOptions& stream_options) {
  const std::array layers{this};
  return Stream(std::make_unique<detail::StreamEngine>(
      detail::StreamEngine::Source{*this, layers, options.batch_first, /*stacked_state=*/false},
      stream_options));
}

std::shared_ptr<Hookable> RecurrentImpl::rebuild() const {
  return std::make_shared<RecurrentImpl>(std::dynamic_pointer_cast<Cell>(cell_->clone()), options);
}

void RecurrentImpl::check_may_drop_child(const std::string& name) const {
  TORCH_CHECK(name != "cell",
              "tenter: a Recurrent keeps its cell. Build a new one around the other cell.");
}

}  // namespace tenter
