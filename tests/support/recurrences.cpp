#include "tests/support/recurrences.h"

namespace tenter::testing {

std::vector<Recurrence> recurrences() {
  std::vector<Recurrence> all;
  for (const auto group : {linear_recurrences(), nonlinear_recurrences(), discrete_recurrences()}) {
    all.insert(all.end(), group.begin(), group.end());
  }
  return all;
}

}  // namespace tenter::testing
