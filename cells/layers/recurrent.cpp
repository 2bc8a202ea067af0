#include <tenter/parametrize.h>
#include <tenter/recurrent.h>

#include <ostream>

#include "cells/layers/checks.h"
#include "cells/runtime/autograd_node.h"
#include "cells/layers/stock_cells.h"
#include "cells/runtime/stepping.h"
#include "cells/layers/stream_engine.h"
#include "module/tools/uncomputed.h"

namespace tenter {
namespace {

RecurrentImpl::Result run_stepwise(Cell& cell, const detail::Sequence& sequence) {
  const auto step = [&](const at::Tensor& x, const State& state, int64_t index) {
    try {
      return cell.forward(x, state);
    } catch (c10::Error& error) {
      TORCH_RETHROW(error, "tenter: in step ", index, " of ", cell.name(), ", on ", x.scalar_type(),
                    " input of shape [steps, batch, features] = ", sequence.x.sizes());
    }
  };
  return detail::step_through(sequence, step);
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Plan& plan) {
  if (!plan.fused) return stream << "stepwise: " << plan.reason;
  return plan.schedule ? stream << "fused: " << *plan.schedule : stream << "fused";
}

runtime::CallPlan RecurrentImpl::plan(const detail::Sequence& sequence) {
  if (options.fusion == Fusion::kOff) {
    return {.obstacle = {{.reason = "fusion is switched off by Fusion::kOff", .expected = true}}};
  }
  const bool is_drop_in = dynamic_cast<detail::StockCell*>(cell_.get()) != nullptr;
  return runtime::plan_call(*cell_, sequence, options,
                          is_drop_in ? at::Float32Op::RNN : at::Float32Op::MATMUL);
}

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
  const runtime::CallPlan call = plan(detail::check_sequence(*cell_, options, x, state, extra));
  if (call.obstacle) return {{.fused = false, .reason = call.obstacle->reason}};
  const runtime::Launch& launch = call.launch;
  return {
      {.fused = true, .schedule = launch.gpu ? std::optional(launch.gpu->schedule) : std::nullopt},
      at::dtype(launch.result_dtypes[0])
          .requires_grad(
              launch.is_differentiable(ir::Slots::output(), call.arguments[0].size(0)))};
}

RecurrentImpl::Result RecurrentImpl::run(const at::Tensor& x, const State& state,
                                         const SequenceOptions& extra) {
  const CachedParametrizations cached(*this);
  const detail::Sequence sequence = detail::check_sequence(*cell_, options, x, state, extra);
  runtime::CallPlan call = plan(sequence);
  std::optional<Result> fused = call.obstacle ? std::nullopt : runtime::run_sequence(call);
  const std::optional<record::Obstacle>& obstacle = call.obstacle;
  TORCH_CHECK(!obstacle || options.fusion != Fusion::kRequired,
              "tenter: Fusion::kRequired is set, but ", cell_->name(),
              " cannot be fused: ", obstacle->reason, ". Remove the cause, or use Fusion::kAuto.");
  if (call.launch.gpu) runtime::warn_of(call.fallback, *call.launch.gpu, cell_->name());
  auto [y, last] = fused ? *std::move(fused) : run_stepwise(*cell_, sequence);
  if (obstacle && !obstacle->expected && !warned_->exchange(true)) {
    TORCH_WARN("tenter: ", cell_->name(), " runs stepwise, which is slower: ", obstacle->reason,
               ". Fusion::kOff silences this warning.");
  }
  return {options.batch_first ? y.transpose(0, 1) : y, std::move(last)};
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
