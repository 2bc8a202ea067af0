// Notes the sizes of LibTorch's modules, so that their options are watched under any parent.
#include <tenter/detail/module_size.h>
#include <torch/nn/modules.h>

namespace tenter::detail {
namespace {

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): only if memory runs out.
[[maybe_unused]] const bool stock_sizes_noted = [] {
  note_module_size<torch::nn::Module>();
#define TENTER_STOCK_LAYER(Name) note_module_size<torch::nn::Name##Impl>();
#include <tenter/detail/stock_layers.def>
  TENTER_STOCK_LAYER(GRU)
  TENTER_STOCK_LAYER(GRUCell)
  TENTER_STOCK_LAYER(LSTM)
  TENTER_STOCK_LAYER(LSTMCell)
  TENTER_STOCK_LAYER(ModuleDict)
  TENTER_STOCK_LAYER(ModuleList)
  TENTER_STOCK_LAYER(MultiheadAttention)
  TENTER_STOCK_LAYER(ParameterDict)
  TENTER_STOCK_LAYER(ParameterList)
  TENTER_STOCK_LAYER(RNN)
  TENTER_STOCK_LAYER(RNNCell)
  TENTER_STOCK_LAYER(Sequential)
  TENTER_STOCK_LAYER(Transformer)
  TENTER_STOCK_LAYER(TransformerDecoder)
  TENTER_STOCK_LAYER(TransformerDecoderLayer)
  TENTER_STOCK_LAYER(TransformerEncoder)
  TENTER_STOCK_LAYER(TransformerEncoderLayer)
#undef TENTER_STOCK_LAYER
  return true;
}();

}  // namespace
}  // namespace tenter::detail
