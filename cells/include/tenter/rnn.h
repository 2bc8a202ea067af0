// Drop-in replacements for LibTorch's recurrent layers.
//
//   tenter::nn::LSTM lstm(torch::nn::LSTMOptions(64, 256).num_layers(2));
//   auto [y, state] = lstm(x);
//   lstm(x, state, {.lengths = lengths});
//   lstm->layer(1).cell().register_forward_hook(hook);  // sees each step of that layer
//
// They take the stock options and arguments, give the stock results, and have the stock parameters:
// names, order and initial values. They are arranged as Stacked is; see stacked.h.
#pragma once

#include <tenter/export.h>
#include <tenter/hooked.h>
#include <tenter/stacked.h>
#include <torch/nn/modules/rnn.h>

namespace tenter {

template <>
struct Flatten<torch::nn::utils::rnn::PackedSequence> {
  static void visit(torch::nn::utils::rnn::PackedSequence& packed, auto&& on_tensor) {
    at::Tensor data = packed.data();
    on_tensor(data);
    packed = torch::nn::utils::rnn::PackedSequence(
        data, packed.batch_sizes(), packed.sorted_indices(), packed.unsorted_indices());
  }
};

namespace detail {

template <class Stock>
class TENTER_API DropIn final : public Layers {
  static constexpr bool kIsLstm = std::is_same_v<Stock, torch::nn::LSTMImpl>;

 public:
  using Options = decltype(Stock::options);
  using Packed = torch::nn::utils::rnn::PackedSequence;
  using Hidden = std::conditional_t<kIsLstm, std::tuple<at::Tensor, at::Tensor>, at::Tensor>;
  using FirstHidden = std::conditional_t<kIsLstm, std::optional<Hidden>, Hidden>;

  DropIn(int64_t input_size, int64_t hidden_size) : DropIn(Options(input_size, hidden_size)) {}
  explicit DropIn(const Options& options) : DropIn(Stock(options)) {}

  std::tuple<at::Tensor, Hidden> forward(const at::Tensor& x, const FirstHidden& hidden = {},
                                         const SequenceOptions& extra = {});
  std::tuple<Packed, Hidden> forward_with_packed_input(const Packed& x,
                                                       const FirstHidden& hidden = {});

  // Fused if every layer is; else the first reason.
  Plan explain(const at::Tensor& x, const FirstHidden& hidden = {},
               const SequenceOptions& extra = {});

  void reset_parameters();
  std::vector<at::Tensor> all_weights() const { return parameters(/*recurse=*/false); }
  // The kernels read the parameters where they are.
  void flatten_parameters() {}
  void pretty_print(std::ostream& stream) const override { stream << description_; }

  Options options;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(FirstHidden())},
                           {2, torch::nn::AnyValue(SequenceOptions())})

 private:
  explicit DropIn(const Stock& stock);

  std::tuple<Packed, Hidden> run_packed(const Packed& x, const FirstHidden& hidden);
  Arrangement arrangement() const override;
  std::shared_ptr<Hookable> rebuild() const override;
  at::Tensor* parameter_member(const std::string& name) override;
  std::string_view option_bytes() const override {
    return {reinterpret_cast<const char*>(&options), sizeof options};
  }
  void copy_settings_from(const Hookable& source,
                          const std::optional<at::Device>& /*device*/) override {
    if (const auto* same = source.as<DropIn>()) options = same->options;
  }

  std::string description_;
  torch::OrderedDict<std::string, at::Tensor*> members_;  // In the cells.
};

extern template class DropIn<torch::nn::LSTMImpl>;
extern template class DropIn<torch::nn::GRUImpl>;
extern template class DropIn<torch::nn::RNNImpl>;

}  // namespace detail

namespace nn {

using LSTMImpl = detail::DropIn<torch::nn::LSTMImpl>;
using GRUImpl = detail::DropIn<torch::nn::GRUImpl>;
using RNNImpl = detail::DropIn<torch::nn::RNNImpl>;
using LSTM = detail::SequenceHolder<LSTMImpl, std::optional<std::tuple<at::Tensor, at::Tensor>>>;
using GRU = detail::SequenceHolder<GRUImpl, at::Tensor>;
using RNN = detail::SequenceHolder<RNNImpl, at::Tensor>;

// One step, with the stock arguments. They fuse inside a tenter::Cell.
using LSTMCell = Hooked<torch::nn::LSTMCell>;
using GRUCell = Hooked<torch::nn::GRUCell>;
using RNNCell = Hooked<torch::nn::RNNCell>;
using LSTMCellImpl = HookedImpl<torch::nn::LSTMCellImpl>;
using GRUCellImpl = HookedImpl<torch::nn::GRUCellImpl>;
using RNNCellImpl = HookedImpl<torch::nn::RNNCellImpl>;

}  // namespace nn
}  // namespace tenter
