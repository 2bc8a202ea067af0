#include <tenter/detail/hooked_call.h>

#include <exception>

#include "dispatch/hook_barrier.h"
#include "dispatch/substitute.h"
#include "dispatch/trace.h"

namespace tenter::detail {
namespace {
thread_local const BodyChoice* innermost_choice = nullptr;
}  // namespace

struct BodyChoice::Rehearsal {
  explicit Rehearsal(Substitute::Circumstances circumstances)
      : circumstances(std::move(circumstances)) {}

  Substitute::Circumstances circumstances;
  Substitute::Reached reached;
  int exceptions = std::uncaught_exceptions();
  Trace trace{[this](const Hookable& module) { reached.insert(table_of(module)); }};
};

BodyChoice::BodyChoice(Substitute& substitute, const std::type_info& body_type)
    : substitute_(substitute), outer_(innermost_choice) {
  const void* const body = substitute.body_as(body_type);
  // Whoever is looking into this call needs the original. So does a compiled body that falls back
  // on its own module.
  bool wants_original = body == nullptr || HookBarrier::active() || Trace::active();
  for (const BodyChoice* outer = outer_; outer != nullptr; outer = outer->outer_) {
    wants_original |= &outer->substitute_ == &substitute;
  }
  switch (wants_original ? Substitute::Verdict::kOriginal : substitute.decide()) {
    case Substitute::Verdict::kCompiled:
      compiled_ = body;
      break;
    case Substitute::Verdict::kRehearse:
      rehearsal_ = std::make_unique<Rehearsal>(substitute.circumstances());
      break;
    case Substitute::Verdict::kOriginal:
      break;
  }
  innermost_choice = this;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory runs out.
BodyChoice::~BodyChoice() {
  innermost_choice = outer_;
  // A body that threw may not have reached everything.
  if (rehearsal_ && rehearsal_->exceptions == std::uncaught_exceptions()) {
    substitute_.rehearsed(std::move(rehearsal_->circumstances), rehearsal_->reached);
  }
}

}  // namespace tenter::detail
