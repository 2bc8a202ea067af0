#include "dispatch/substitute.h"

#include <c10/util/Type.h>

#include <algorithm>

#include "hooks/access.h"
#include "hooks/tied_weights.h"

namespace tenter {
namespace detail {

Substitute::Substitute(const Hookable& module, std::shared_ptr<const void> body,
                       const std::type_info& body_type, SubstituteOptions options)
    : body_(std::move(body)),
      body_type_(body_type),
      type_checked_(!Access::body_types(module).empty()),
      options_(options) {
  const auto types = Access::body_types(module);
  const auto fits = [&](const std::type_info* type) { return *type == body_type; };
  TORCH_CHECK_TYPE(types.empty() || std::ranges::any_of(types, fits),
                   "tenter: expected a substitute for ", module.name(), " that fits ",
                   c10::demangle(types.back()->name()), ", but got ",
                   c10::demangle(body_type.name()), ".");
  tree_.add(module, [&](const HookTable& table, size_t label) {
    Deferred none;
    if (const auto change = table.watchers.under_way()) changing(*change, label, none);
  });
  snapshot_.emplace(tree_);
  if (const auto spot = snapshot_->find_blind_spot()) {
    TORCH_WARN("tenter: this substitute will not run, because ", snapshot_->describe(*spot), ".");
  }
  for (const WatchedTree::Node& node : tree_.nodes()) {
    std::ranges::copy(node.module->parameters(/*recurse=*/false), std::back_inserter(parameters_));
    for (const auto& tied : tied_weights(*node.module)) parameters_.push_back(*tied);
    std::ranges::copy(node.module->buffers(/*recurse=*/false), std::back_inserter(buffers_));
  }
  if (!options.reads_live_weights) weights_.emplace(parameters_, buffers_);
}

Substitution Substitute::install(Hookable& module, const std::shared_ptr<Substitute>& substitute) {
  Substitution installed;
  installed.entry_ = table_of(module)->add(Role::kSubstitute, substitute, {.transient = true});
  installed.substitute_ = substitute;
  return installed;
}

Substitution install(Hookable& module, std::shared_ptr<const void> body,
                     const std::type_info& body_type, SubstituteOptions options) {
  return Substitute::install(
      module, std::make_shared<Substitute>(module, std::move(body), body_type, options));
}

const void* Substitute::body_as(const std::type_info& type) const {
  if (type == body_type_) return body_.get();
  TORCH_CHECK_TYPE(type_checked_, "tenter: expected a substitute for ", tree_.describe(0),
                   " that fits ", c10::demangle(type.name()), ", but got ",
                   c10::demangle(body_type_.name()), ".");
  return nullptr;
}

// Hooks and modes may come back to what they were, so decide() looks at those.
void Substitute::changing(Change change, size_t label, Deferred& /*callbacks*/) {
  if (change == Change::kHook || change == Change::kMode || retired_) return;
  retired_by_.emplace(change, label);
  retired_ = true;
}

void Substitute::retire(std::string cause) {
  const std::scoped_lock lock(edit_mutex());
  if (!retired_.exchange(true)) unannounced_edit_ = std::move(cause);
}

std::optional<TreeSnapshot::Edit> Substitute::find_edit() {
  const auto edit = snapshot_->find_edit();
  if (edit && edit->is_lasting) retire(snapshot_->describe(*edit));
  return edit;
}

bool Substitute::weights_are_stale() {
  if (!weights_ || !weights_->was_written()) return false;
  retire("a parameter or buffer of " + name() +
         " was written to. If the compiled body has no copy of it, say so with "
         "{.reads_live_weights = true}");
  return true;
}

Substitute::Verdict Substitute::decide() {
  if (retired_ || has_global_hooks() ||
      ((options_.inference_only || lacks_backward_) && at::GradMode::is_enabled())) {
    return Verdict::kOriginal;
  }
  const uint64_t epoch = edit_epoch;
  if ((epoch != sealed_epoch_ && find_edit()) || weights_are_stale()) return Verdict::kOriginal;
  if (epoch == clear_epoch_) return Verdict::kCompiled;

  const std::scoped_lock lock(mutex_);
  review(epoch);
  if (others_.hooked_modules != 0 && rehearsed_additions_ < others_.additions) {
    return Verdict::kRehearse;
  }
  if (!obstacle_.empty()) return Verdict::kOriginal;
  clear_epoch_ = epoch;
  if (tree_.nodes()[0].table->watchers.any_seal()) sealed_epoch_ = epoch;
  return Verdict::kCompiled;
}

void Substitute::review(uint64_t epoch) {
  if (epoch <= reviewed_epoch_) return;
  reviewed_epoch_ = epoch;
  others_ = hook_census(*tree_.nodes()[0].table);
  obstacle_ = find_obstacle();
}

std::string Substitute::find_obstacle() const {
  for (size_t label = 1; label < tree_.nodes().size(); ++label) {
    const auto& table = tree_.nodes()[label].table;
    if (table && table->has_hooks()) return tree_.describe(label) + " has hooks";
  }
  if (std::ranges::any_of(reached_, [](const auto& table) { return table->has_hooks(); })) {
    return "a module that " + tree_.describe(0) + " calls has hooks";
  }
  if (const auto spot = snapshot_->find_blind_spot()) return snapshot_->describe(*spot);
  return "";
}

void Substitute::rehearsed(uint64_t hook_additions, const Reached& reached) {
  const std::scoped_lock lock(mutex_);
  // Earlier ones stay, since this call may not have taken every branch. A table that only this set
  // holds has lost its module.
  absl::erase_if(reached_, [](const auto& table) { return table.use_count() == 1; });
  reached_.insert(reached.begin(), reached.end());
  rehearsed_additions_ = std::max(rehearsed_additions_, hook_additions);
  reviewed_epoch_ = 0;
  clear_epoch_ = 0;
  sealed_epoch_ = 0;
}

bool Substitute::backward_is_checked(const std::vector<bool>& needed) {
  const std::scoped_lock lock(mutex_);
  return checked_backward_.contains(needed);
}

void Substitute::accept_backward(std::vector<bool> needed, const std::vector<at::Tensor>& live) {
  if (weights_) weights_->forget(live);
  const std::scoped_lock lock(mutex_);
  checked_backward_.insert(std::move(needed));
}

std::string Substitute::reason() {
  const auto edit = retired_ ? std::nullopt : find_edit();
  if (retired_ || weights_are_stale()) {
    const std::scoped_lock edits(edit_mutex());
    return retired_by_ ? tree_.describe(retired_by_->first, retired_by_->second)
                       : unannounced_edit_;
  }
  if (has_global_hooks()) return "a global hook is registered";
  if (edit) return snapshot_->describe(*edit);
  const std::scoped_lock lock(mutex_);
  review(edit_epoch);
  if (!obstacle_.empty() || !lacks_backward_ || !at::GradMode::is_enabled()) return obstacle_;
  return "grad mode is on, and the compiled body does not give the gradients that the original "
         "does";
}

}  // namespace detail

std::string Substitution::reason() const {
  const auto substitute = substitute_.lock();
  return substitute ? substitute->reason() : "the substitute is not installed";
}

}  // namespace tenter
