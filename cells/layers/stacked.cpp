#include <tenter/stacked.h>

namespace tenter {

void StackedImpl::add_layers() {
  const StackedOptions& o = options_;
  TORCH_CHECK_VALUE(o.input_size > 0 && o.hidden_size > 0 && o.num_layers > 0,
                    "tenter::Stacked: expected positive input_size, hidden_size and num_layers, "
                    "but got ",
                    o.input_size, ", ", o.hidden_size, " and ", o.num_layers, ".");
  TORCH_CHECK_VALUE(o.dropout >= 0 && o.dropout <= 1,
                    "tenter::Stacked: expected dropout from 0 to 1, but got ", o.dropout, ".");
  const int64_t directions = o.bidirectional ? 2 : 1;
  for (int64_t i = 0; i < o.num_layers * directions; ++i) {
    add_layer(
        make_cell_(i < directions ? o.input_size : o.hidden_size * directions, o.hidden_size));
  }
}

RecurrentImpl::Result StackedImpl::forward(const at::Tensor& x, const State& state,
                                           const SequenceOptions& extra) {
  const auto body = [this](const auto&... held) { return run(held...); };
  return detail::dispatch<RecurrentImpl::Result>(*this, body, x, state, extra);
}

StackedImpl::Arrangement StackedImpl::arrangement() const {
  return {options_.input_size, options_.hidden_size, options_.batch_first, options_.dropout};
}

std::shared_ptr<Hookable> StackedImpl::rebuild() const {
  return std::make_shared<StackedImpl>(make_cell_, options_);
}

}  // namespace tenter
