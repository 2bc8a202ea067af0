#include <tenter/detail/hooked_call.h>

#include <algorithm>
#include <exception>

#include "dispatch/backward_reach.h"
#include "dispatch/hook_barrier.h"
#include "dispatch/substitute.h"
#include "dispatch/trace.h"

namespace tenter::detail {
namespace {
thread_local const BodyChoice* innermost_choice = nullptr;
}  // namespace

struct BodyChoice::Rehearsal {
  uint64_t hook_additions = hook_census(*global_table()).additions;
  Substitute::Reached reached;
  int exceptions = std::uncaught_exceptions();
  Trace trace{[this](const Hookable& module) { reached.insert(table_of(module)); }};
};

struct BodyChoice::BackwardCheck {
  std::vector<bool> needed;
  BackwardReach reach;
  // What the compiled body may change, and the original would then change again.
  std::vector<std::pair<at::Tensor, int64_t>> input_versions;
  std::vector<at::Tensor> buffer_values;
  std::vector<int64_t> buffer_versions;
  std::vector<bool> reached;  // By the compiled body.
  // The buffers that it has written to, and the parameters that it has reached.
  std::vector<at::Tensor> live;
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
      rehearsal_ = std::make_unique<Rehearsal>();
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
    substitute_.rehearsed(rehearsal_->hook_additions, rehearsal_->reached);
  }
}

bool BodyChoice::begin_backward_check(const std::vector<at::Tensor>& inputs) {
  std::vector<bool> needed;
  for (const auto* tensors : {&substitute_.parameters(), &inputs}) {
    for (const at::Tensor& tensor : *tensors)
      needed.push_back(tensor.defined() && tensor.requires_grad());
  }
  if (std::ranges::none_of(needed, std::identity()) || substitute_.backward_is_checked(needed))
    return false;
  std::vector<at::Tensor> targets = substitute_.parameters();
  targets.insert(targets.end(), inputs.begin(), inputs.end());
  check_ =
      std::make_unique<BackwardCheck>(BackwardCheck{std::move(needed), BackwardReach(targets)});
  for (const at::Tensor& input : inputs)
    check_->input_versions.emplace_back(input, version_of(input));
  for (const at::Tensor& buffer : substitute_.buffers()) {
    check_->buffer_values.push_back(buffer.detach().clone());
    check_->buffer_versions.push_back(version_of(buffer));
  }
  return true;
}

bool BodyChoice::accept_compiled(const std::vector<at::Tensor>& results) {
  check_->reached = check_->reach.from(results);
  for (size_t i = 0; i < check_->buffer_values.size(); ++i) {
    // Batch norm's kernel does not count its writes.
    const at::Tensor& buffer = substitute_.buffers()[i];
    if (version_of(buffer) != check_->buffer_versions[i] ||
        (buffer.layout() == at::kStrided && !buffer.is_meta() &&
         !buffer.equal(check_->buffer_values[i]))) {
      check_->live.push_back(buffer);
    }
  }
  if (check_->reached == check_->needed) {
    accept_backward();
    return true;
  }
  for (const auto& [input, version] : check_->input_versions) {
    TORCH_CHECK(version_of(input) == version, "tenter: the substitute for ", substitute_.name(),
                " has changed its input in place, and gives no gradient to some tensors that need "
                "one. Install it with {.inference_only = true}, or freeze those.");
  }
  const at::NoGradGuard no_grad;
  for (size_t i = 0; i < check_->buffer_values.size(); ++i) {
    const at::Tensor& buffer = substitute_.buffers()[i];
    if (!buffer.equal(check_->buffer_values[i])) buffer.copy_(check_->buffer_values[i]);
  }
  return false;
}

void BodyChoice::compare_with_original(const std::vector<at::Tensor>& results) {
  const bool reaches_no_more =
      std::ranges::equal(check_->reach.from(results), check_->reached, std::less_equal<>());
  reaches_no_more ? accept_backward() : substitute_.refuse_backward();
}

void BodyChoice::accept_backward() {
  for (size_t i = 0; i < substitute_.parameters().size(); ++i) {
    if (check_->reached[i]) check_->live.push_back(substitute_.parameters()[i]);
  }
  substitute_.accept_backward(check_->needed, check_->live);
}

}  // namespace tenter::detail
