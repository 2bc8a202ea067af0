// The programs of one pass. Each is lowered for the first call of its variant, by any thread.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "cells/cpu/run.h"

namespace tenter::cpu {

class Programs {
 public:
  // `pass` must outlive this.
  explicit Programs(const ir::Graph& pass);

  const ir::Graph& pass() const { return pass_; }
  std::shared_ptr<const Program> find(const Arguments& arguments, int element_bytes);
  size_t machine_code_bytes() const;

 private:
  Variant variant_of(const Arguments& arguments, int element_bytes) const;

  const ir::Graph& pass_;
  std::vector<int> sequence_slots_;  // Those with several columns, which machine code may touch.
  std::vector<int> exponent_scalars_;
  int64_t state_width_ = 0;
  mutable std::mutex mutex_;
  std::vector<std::pair<Variant, std::shared_ptr<const Program>>> kept_;  // The last used first.
};

// Whether later calls may run machine code. At first they may, unless TENTER_INTERPRET is 1.
TENTER_API void allow_machine_code(bool allowed);
// Whether they do, where the host allows executable memory.
TENTER_API bool uses_machine_code();

}  // namespace tenter::cpu
