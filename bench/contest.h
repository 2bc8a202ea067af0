// Several ways to do one job. Each is set up on first use, and must give the result of the others.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>

namespace tenter::bench {

// Does the job once. Returns the output, or a gradient.
using Run = std::function<at::Tensor()>;

class Contest {
 public:
  // `tolerance` is relative to the result's norm.
  explicit Contest(std::string title, double tolerance = 1e-4)
      : title_(std::move(title)), tolerance_(tolerance) {}

  const std::string& title() const { return title_; }

  // Each returns the benchmark's name. A result on a GPU is timed by events there.
  std::string time(const std::string& way, int threads, const std::function<Run()>& prepare) const;
  // Measures how far a run raises the resident memory, beyond the result that it returns.
  std::string weigh(const std::string& way, const std::function<Run()>& prepare) const;

 private:
  std::string title_;
  double tolerance_;
  std::shared_ptr<at::Tensor> expected_ = std::make_shared<at::Tensor>();
};

}  // namespace tenter::bench
