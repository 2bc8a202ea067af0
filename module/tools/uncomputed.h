#pragma once

#include <tenter/parametrize.h>

#include <optional>

namespace tenter::detail {

class ParametrizationList;

// CachedParametrizations for a trial run, which needs the form of each value but not its numbers.
// Computing those would run a power iteration, draw a mask, or do whatever else a user's does.
class UncomputedParametrizations {
 public:
  explicit UncomputedParametrizations(torch::nn::Module& root);

  // Whether this thread is in the constructor.
  static bool is_filling();

 private:
  std::optional<CachedParametrizations> held_;
};

// Of the value's shape and dtype, and requiring a gradient if the value would.
at::Tensor placeholder_for(const ParametrizationList& list);

}  // namespace tenter::detail
