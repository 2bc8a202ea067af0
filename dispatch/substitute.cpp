#include "dispatch/substitute.h"

#include <c10/util/Type.h>

#include <algorithm>

#include "hooks/access.h"

namespace tenter {
namespace detail {

bool Substitute::Circumstances::still_hold(uint64_t hook_additions) const {
  return hook_additions == additions && std::ranges::all_of(owner_counts, [](const auto& item) {
           return item.first.use_count() == item.second;
         });
}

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

// Hooks and modes may come back to what they were, so review() looks at those.
void Substitute::changing(Change change, size_t label, Deferred& /*callbacks*/) {
  if (change == Change::kHook || change == Change::kMode || retired_by_) return;
  retired_by_.emplace(change, label);
  retired_ = true;
}

Substitute::Verdict Substitute::decide() {
  if (retired_ || has_global_hooks() || (options_.inference_only && at::GradMode::is_enabled())) {
    return Verdict::kOriginal;
  }
  const uint64_t epoch = edit_epoch;
  if (epoch == quiet_epoch_) return Verdict::kCompiled;

  const std::scoped_lock lock(mutex_);
  review(epoch);
  if (!others_.modules.empty() &&
      !(rehearsed_in_ && rehearsed_in_->still_hold(others_.additions))) {
    return Verdict::kRehearse;
  }
  if (!obstacle_.empty()) return Verdict::kOriginal;
  if (others_.modules.empty()) quiet_epoch_ = epoch;
  return Verdict::kCompiled;
}

void Substitute::review(uint64_t epoch) {
  if (epoch <= reviewed_epoch_) return;
  reviewed_epoch_ = epoch;
  others_ = hooked_modules(*tree_.nodes()[0].table);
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
  return snapshot_->find_mode_change().value_or("");
}

Substitute::Circumstances Substitute::circumstances() {
  const std::scoped_lock lock(mutex_);
  Circumstances now{.additions = others_.additions};
  for (const auto& module : others_.modules) {
    now.owner_counts.emplace_back(module, module.use_count());
  }
  for (size_t label = 1; label < tree_.nodes().size(); ++label) {
    const auto& module = tree_.nodes()[label].owner;
    now.owner_counts.emplace_back(module, module.use_count());
  }
  return now;
}

void Substitute::rehearsed(Circumstances circumstances, const Reached& reached) {
  const std::scoped_lock lock(mutex_);
  // Earlier ones stay, since this call may not have taken every branch. A table that only this set
  // holds has lost its module.
  absl::erase_if(reached_, [](const auto& table) { return table.use_count() == 1; });
  reached_.insert(reached.begin(), reached.end());
  rehearsed_in_ = std::move(circumstances);
  reviewed_epoch_ = 0;
  quiet_epoch_ = 0;
  if (auto edit = snapshot_->find_structural_edit()) {
    unannounced_edit_ = *std::move(edit);
    retired_ = true;
  }
}

std::string Substitute::reason() {
  const std::scoped_lock lock(mutex_);
  if (retired_) {
    const std::scoped_lock edits(edit_mutex());
    return retired_by_ ? tree_.describe(retired_by_->first, retired_by_->second)
                       : unannounced_edit_;
  }
  if (has_global_hooks()) return "a global hook is registered";
  review(edit_epoch);
  return obstacle_;
}

}  // namespace detail

std::string Substitution::reason() const {
  const auto substitute = substitute_.lock();
  return substitute ? substitute->reason() : "the substitute is not installed";
}

}  // namespace tenter
