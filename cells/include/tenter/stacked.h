// Several layers of a cell, in one or both directions, as torch::nn::LSTM arranges its own.
//
//   tenter::Stacked rnn([](int64_t in, int64_t hidden) { return StarCell(in, hidden); },
//                       {.input_size = 8, .hidden_size = 64, .num_layers = 2,
//                        .bidirectional = true});
//   auto [y, last] = rnn(x);  // y is [steps, batch, 128]; last[0] is [4, batch, 64]
//
// Its children l0, l0_reverse, l1, ... are each a Recurrent, and each is fused or not on its own:
// a hook on "l1.cell" makes only that one run stepwise.
#pragma once

#include <tenter/export.h>
#include <tenter/recurrent.h>

#include <functional>
#include <memory>
#include <vector>

namespace tenter {
namespace detail {

// What Stacked and the drop-in layers share.
class TENTER_API Layers : public Hookable {
 public:
  RecurrentImpl& layer(int64_t index, bool reverse = false) const;

  // For every layer.
  void set_fusion(Fusion fusion);
  void set_schedule(Schedule schedule);

  // See stream.h. The state's tensors are [layers * directions, batch, width].
  Stream stream(StreamOptions options = {});

 protected:
  struct Arrangement {
    int64_t input_width;
    int64_t output_width;  // Of one direction.
    bool batch_first;
    double dropout;
  };

  Layers(std::string name, bool bidirectional)
      : Hookable(std::move(name)), directions_(bidirectional ? 2 : 1) {}

  // Layer by layer, the forward direction first.
  void add_layer(const std::shared_ptr<Cell>& cell);

  // x may lack the batch axis, and then the state does too.
  RecurrentImpl::Result run(const at::Tensor& x, const State& state, const SequenceOptions& extra);
  Plan explain_layers(const at::Tensor& x, const State& state, const SequenceOptions& extra);

 private:
  struct Batch;

  virtual Arrangement arrangement() const = 0;
  void check_may_drop_child(const std::string& name) const override;
  Batch as_batch(const at::Tensor& x, const State& state, const SequenceOptions& extra) const;
  std::string layer_name(size_t index) const;

  size_t directions_;
  std::vector<std::shared_ptr<RecurrentImpl>> layers_;
};

}  // namespace detail

struct TENTER_API StackedOptions {
  int64_t input_size = 0;
  int64_t hidden_size = 0;  // The width of each cell's output.
  int64_t num_layers = 1;
  bool bidirectional = false;
  bool batch_first = false;
  double dropout = 0;  // Between layers, in training mode.
};

class TENTER_API StackedImpl final : public detail::Layers {
 public:
  // `make_cell(in, hidden)` returns a new cell, in a holder or a shared_ptr. clone() calls it too.
  template <std::invocable<int64_t, int64_t> MakeCell>
  StackedImpl(const MakeCell& make_cell, const StackedOptions& options)
      : Layers("tenter::Stacked", options.bidirectional),
        options_(options),
        make_cell_([make = make_cell](int64_t in, int64_t hidden) {
          return detail::share_cell(make(in, hidden));
        }) {
    add_layers();
  }

  // The state's tensors are [layers * directions, batch, ...]. An empty one means zeros.
  RecurrentImpl::Result forward(const at::Tensor& x, const State& state = {},
                                const SequenceOptions& extra = {});

  // Fused if every layer is; else the first reason.
  Plan explain(const at::Tensor& x, const State& state = {}, const SequenceOptions& extra = {}) {
    return explain_layers(x, state, extra);
  }

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(State())},
                           {2, torch::nn::AnyValue(SequenceOptions())})

 private:
  void add_layers();
  Arrangement arrangement() const override;
  std::shared_ptr<Hookable> rebuild() const override;

  StackedOptions options_;
  std::function<std::shared_ptr<Cell>(int64_t, int64_t)> make_cell_;
};

class TENTER_API Stacked : public detail::SequenceHolder<StackedImpl, State> {
 public:
  using SequenceHolder::SequenceHolder;

  template <class MakeCell>
  Stacked(const MakeCell& make_cell, const StackedOptions& options)
      : SequenceHolder(std::make_shared<StackedImpl>(make_cell, options)) {}
};

}  // namespace tenter
