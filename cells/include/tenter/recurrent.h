// Runs a cell over a sequence: as one fused kernel where it can, and else step by step.
//
//   tenter::Recurrent rnn(StarCell(1, 128));
//   auto [y, last] = rnn(x);            // x is [steps, batch, features]
//   std::cout << rnn->explain(x);       // "fused", or why not
//
// Both ways give the same values and gradients, to rounding. The choice is made anew on each call,
// so a hook on any module that the step calls runs at every step, and removing it restores the
// fused path. A traced hook becomes part of the kernel instead. Hooks on the Recurrent itself run
// once around the sequence and leave it fused. Any number of threads may call one Recurrent.
#pragma once

#include <tenter/cell.h>
#include <tenter/detail/sequence_holder.h>
#include <tenter/export.h>
#include <tenter/fusion.h>
#include <tenter/stream.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_value.h>

#include <array>
#include <atomic>
#include <concepts>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>

namespace tenter {
namespace detail {
class Layers;

// The last place that knows the cell's own type.
template <std::derived_from<Cell> CellImpl>
std::shared_ptr<Cell> share_cell(const std::shared_ptr<CellImpl>& cell) {
  [[maybe_unused]] const RefuseHiddenForward<CellImpl> checked;
  TORCH_CHECK(cell, "tenter: expected a cell, but got a null pointer.");
  note_module_size<CellImpl>();
  return cell;
}

template <std::derived_from<Cell> CellImpl>
std::shared_ptr<Cell> share_cell(const torch::nn::ModuleHolder<CellImpl>& cell) {
  return share_cell(cell.ptr());
}

}  // namespace detail

struct TENTER_API RecurrentOptions {
  Fusion fusion = Fusion::kAuto;
  // On a GPU. One that is asked for and does not fit is an error.
  Schedule schedule = Schedule::kAuto;
  // Input and output are [batch, steps, features].
  bool batch_first = false;
  // From the last step to the first. Each output stays at its input's step.
  bool reverse = false;
  // Training saves the state only every so many steps, and backward computes the steps between
  // again. That bounds its memory, for one more forward pass. With 0, only a large state is treated
  // so.
  int32_t segment_steps = 0;
};

class TENTER_API RecurrentImpl final : public Hookable {
 public:
  // The outputs of all steps, stacked, and the state after the last.
  using Result = std::tuple<at::Tensor, State>;

  // `cell` is a holder or a shared_ptr.
  template <class AnyCell>
    requires requires(const AnyCell& cell) { detail::share_cell(cell); }
  explicit RecurrentImpl(const AnyCell& cell, RecurrentOptions options = {})
      : Hookable("tenter::Recurrent"),
        options(options),
        cell_(register_module("cell", detail::share_cell(cell))) {}

  // An empty `state` means zeros.
  Result forward(const at::Tensor& x, const State& state = {}, const SequenceOptions& extra = {});

  // What the same call of forward() would do now. Runs no ordinary hook, and changes nothing. On a
  // GPU it compiles and checks the kernels, if that call would have to.
  Plan explain(const at::Tensor& x, const State& state = {}, const SequenceOptions& extra = {});

  // See stream.h.
  Stream stream(const StreamOptions& stream_options = {});

  Cell& cell() const { return *cell_; }
  bool is_serializable() const override { return cell_->is_serializable(); }

  RecurrentOptions options;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(State())},
                           {2, torch::nn::AnyValue(SequenceOptions())})

 private:
  friend class detail::Layers;

  struct Preview {
    Plan plan;
    at::TensorOptions output;  // If fused: its dtype, and whether it requires a gradient.
  };

  Preview preview(const at::Tensor& x, const State& state, const SequenceOptions& extra);
  Result run(const at::Tensor& x, const State& state, const SequenceOptions& extra);
  // The two directions of a layer, each on a thread of its own. Nothing, and no call is made,
  // unless that is quicker than forward() of each in turn and does the same.
  static std::optional<std::array<Result, 2>> run_side_by_side(
      const std::array<RecurrentImpl*, 2>& layers, const at::Tensor& x,
      std::span<const State, 2> states, const std::array<SequenceOptions, 2>& extras);
  std::shared_ptr<Hookable> rebuild() const override;
  void check_may_drop_child(const std::string& name) const override;
  std::string_view option_bytes() const override {
    return {reinterpret_cast<const char*>(&options), sizeof options};
  }
  void copy_settings_from(const Hookable& source,
                          const std::optional<at::Device>& /*device*/) override {
    if (const auto* same = source.as<RecurrentImpl>()) options = same->options;
  }

  std::shared_ptr<Cell> cell_;
  // Apart, because the members of a layer that a step calls must not change.
  std::unique_ptr<std::atomic<bool>> warned_ = std::make_unique<std::atomic<bool>>(false);
};

class TENTER_API Recurrent : public detail::SequenceHolder<RecurrentImpl, State> {
 public:
  using SequenceHolder::SequenceHolder;

  template <class AnyCell>
  Recurrent(const AnyCell& cell, RecurrentOptions options)
      : SequenceHolder(std::make_shared<RecurrentImpl>(cell, options)) {}
};

}  // namespace tenter
