// Gives tenter::running_rows() its answer, on this thread and while one of these lives.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace tenter::record {

class RunningRows {
 public:
  explicit RunningRows(std::function<at::Tensor()> rows);
  RunningRows(const RunningRows&) = delete;
  RunningRows& operator=(const RunningRows&) = delete;
  ~RunningRows();

  static bool is_set();

 private:
  std::function<at::Tensor()> rows_;
  const std::function<at::Tensor()>* outer_;
};

}  // namespace tenter::record
