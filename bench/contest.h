// Several ways to do one job, timed in turn, round after round, so that all meet the same noise.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace tenter::bench {

// Does the job once. Returns the output, or a gradient.
using Run = std::function<at::Tensor()>;

class Contest {
 public:
  struct Entrant;

  // All must give the same result, within `tolerance` of its norm, if there is one.
  explicit Contest(std::string title, std::optional<double> tolerance = 1e-4);

  const std::string& title() const { return title_; }

  // Returns the name of the measurement. A result on a GPU is timed by events there. A run that
  // does its job `repeats` times counts for that share of its time.
  std::string time(const std::string& way, int threads, const std::function<Run()>& prepare,
                   int repeats = 1) const;

 private:
  std::string title_;
  std::shared_ptr<std::vector<Entrant>> entrants_;
};

// Measures how far a run raises the resident memory, beyond the result that it returns.
std::string weigh(const std::string& name, const std::function<Run()>& prepare);

}  // namespace tenter::bench
