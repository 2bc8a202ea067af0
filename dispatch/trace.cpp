#include "dispatch/trace.h"

#include <utility>

#include "hooks/hook_table.h"

namespace tenter::detail {
namespace {
thread_local const Trace* innermost_trace = nullptr;
}  // namespace

Trace::Trace(std::function<void(const Hookable&)> on_call)
    : on_call_(std::move(on_call)), outer_(std::exchange(innermost_trace, this)) {
  HookTable::count_trace(1);
}

Trace::~Trace() {
  HookTable::count_trace(-1);
  innermost_trace = outer_;
}

bool Trace::active() { return innermost_trace != nullptr; }

void Trace::report(const Hookable& module) {
  for (const Trace* trace = innermost_trace; trace != nullptr; trace = trace->outer_) {
    trace->on_call_(module);
  }
}

}  // namespace tenter::detail
