// The programs of one pass. Each is lowered for the first call of its variant, by any thread.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "cells/cpu/run.h"

namespace tenter::cpu {

class Programs {
 public:
  // Both must outlive this. It adds to `bytes` the memory of the machine code that it keeps.
  explicit Programs(const ir::Graph& pass, std::atomic<size_t>* bytes = nullptr);

  const ir::Graph& pass() const { return pass_; }
  std::shared_ptr<const Program> find(const Arguments& arguments, int element_bytes);

 private:
  Variant variant_of(const Arguments& arguments, int element_bytes) const;

  const ir::Graph& pass_;
  std::atomic<size_t>* bytes_;
  std::vector<int> sequence_slots_;  // Those with several columns, which machine code may touch.
  std::vector<int> exponent_scalars_;
  int64_t state_width_ = 0;
  std::mutex mutex_;
  std::vector<std::pair<Variant, std::shared_ptr<const Program>>> kept_;  // The last used first.
};

// Whether later calls may run machine code. At first they may, unless TENTER_INTERPRET is 1.
TENTER_API void allow_machine_code(bool allowed);
// Whether they do, where the host allows executable memory.
TENTER_API bool uses_machine_code();

}  // namespace tenter::cpu
