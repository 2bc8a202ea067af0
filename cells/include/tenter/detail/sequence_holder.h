#pragma once

#include <tenter/detail/announcing_holder.h>
#include <tenter/sequence_options.h>

namespace tenter::detail {

// Unlike a stock holder, it takes braced arguments.
template <class Contained, class StateArgument>
class SequenceHolder : public AnnouncingHolder<Contained> {
 public:
  using Impl = Contained;
  using AnnouncingHolder<Contained>::AnnouncingHolder;

  auto operator()(const at::Tensor& x, const StateArgument& state = {},
                  const SequenceOptions& extra = {}) {
    return this->get()->forward(x, state, extra);
  }
};

}  // namespace tenter::detail
