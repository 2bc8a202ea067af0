#include "cells/cpu/programs.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string_view>

#include "cells/cpu/jit/formulas.h"
#include "cells/cpu/kernels.h"
#include "cells/cpu/pool.h"
#include "cells/cpu/tiling.h"

namespace tenter::cpu {
namespace {

using ir::Op;

constexpr size_t kMostVariants = 8;
// From one more on, a product is quicker in tiles of several rows.
constexpr int64_t kFewRows = 3;

std::atomic<bool>& is_machine_code_allowed() {
  static std::atomic<bool> allowed = [] {
    const char* interpret = std::getenv("TENTER_INTERPRET");
    return interpret == nullptr || std::string_view(interpret) != "1";
  }();
  return allowed;
}

}  // namespace

void allow_machine_code(bool allowed) { is_machine_code_allowed() = allowed; }

bool uses_machine_code() {
  return is_machine_code_allowed() &&
         best_kernels<float>().instruction_set != InstructionSet::kNone;
}

Programs::Programs(const ir::Graph& pass, std::atomic<size_t>* bytes) : pass_(pass), bytes_(bytes) {
  std::vector<bool> is_exponent(pass.size());
  for (ir::NodeId id = pass.size() - 1; id >= 0; --id) {
    const ir::Node& node = pass[id];
    if (node.op == Op::kPowNumber) is_exponent[node.inputs[1]] = true;
    if (is_exponent[id] && node.op == Op::kScalar) exponent_scalars_.push_back(node.index);
    if (is_exponent[id] && (node.op == Op::kView || node.op == Op::kSub))
      is_exponent[node.inputs[0]] = true;
    if (node.op == Op::kState) state_width_ += node.width;
    const bool has_rows = node.op == Op::kInput || node.op == Op::kConstant ||
                          node.op == Op::kStore || node.op == Op::kAddOverSteps;
    if (has_rows && node.width > 1) sequence_slots_.push_back(node.index);
  }
}

Variant Programs::variant_of(const Arguments& arguments, int element_bytes) const {
  const int parts = choose_parts(state_width_, arguments, element_bytes, available_threads());
  if (!uses_machine_code()) return {.parts = parts};
  Variant variant{.target = {best_kernels<float>().instruction_set, element_bytes},
                  .may_narrow = true,
                  .few_rows = arguments.batch <= kFewRows && repays_packing(arguments),
                  .parts = parts};
  for (const int slot : sequence_slots_) {
    // A prepared run has no memory there yet, and sees to the strides itself.
    if (arguments.slots[slot].column != 1 && arguments.slots[slot].data != nullptr)
      variant.staged_slots.push_back(slot);
  }
  for (const int index : exponent_scalars_) {
    const double value = arguments.scalars[index];
    if (jit::has_shortcut(value)) variant.exponents.emplace_back(index, value);
  }
  return variant;
}

std::shared_ptr<const Program> Programs::find(const Arguments& arguments, int element_bytes) {
  Variant variant = variant_of(arguments, element_bytes);
  const std::scoped_lock lock(mutex_);
  auto found = std::ranges::find_if(kept_, [&](const auto& each) { return each.first == variant; });
  if (found == kept_.end()) {
    auto program = std::make_shared<const Program>(lower(pass_, variant));
    size_t dropped_bytes = 0;
    if (kept_.size() == kMostVariants) {
      dropped_bytes = kept_.back().second->machine_code.bytes;
      kept_.pop_back();
    }
    if (bytes_ != nullptr) *bytes_ += program->machine_code.bytes - dropped_bytes;
    found = kept_.emplace(kept_.end(), std::move(variant), std::move(program));
  }
  std::rotate(kept_.begin(), found, found + 1);
  return kept_[0].second;
}

}  // namespace tenter::cpu
