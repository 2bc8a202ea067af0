#include "cells/cpu/partition.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "cells/cpu/kernel_choice.h"
#include "cells/cpu/split.h"

namespace tenter::cpu {
namespace {

using ir::Op;
using loops::Form;
using loops::Load;
using loops::Nest;
using loops::NestId;

// What a part has of a value.
enum class Share : uint8_t {
  kWhole,
  kColumns,  // Those along its stretch of the outermost axis.
  kTerm,     // Of a sum along that axis.
};

bool reduces_outermost_axis(const Nest& nest) {
  return nest.first_reduced == 0 && nest.end_reduced > 0;
}

// How far a load moves along the whole outermost axis.
int64_t reach_of(const Nest& nest, const Load& load) {
  return nest.axes.empty() ? load.width : int64_t{load.strides[0]} * nest.axes[0];
}

// The states are divided, and so is all that reads them, and all that those move along.
std::vector<Share> find_shares(const Form& form) {
  std::vector<std::vector<NestId>> readers(form.size());
  std::vector<Share> shares(form.size(), Share::kWhole);
  std::vector<NestId> waiting;
  const auto divide = [&](NestId id) {
    if (shares[id] != Share::kWhole) return;
    shares[id] = reduces_outermost_axis(form[id]) ? Share::kTerm : Share::kColumns;
    waiting.push_back(id);
  };
  for (NestId id = 0; id < form.size(); ++id) {
    for (const Load& load : form[id].loads) readers[load.from].push_back(id);
    if (form[id].op == Op::kState) divide(id);
  }
  while (!waiting.empty()) {
    const NestId id = waiting.back();
    waiting.pop_back();
    if (shares[id] == Share::kColumns) std::ranges::for_each(readers[id], divide);
    for (const Load& load : form[id].loads) {
      if (reach_of(form[id], load) != 0) divide(load.from);
    }
  }
  return shares;
}

class Cutter {
 public:
  Cutter(const Form& form, std::vector<Share> shares, int parts)
      : whole_(form), form_(form), shares_(std::move(shares)), partition_{parts} {}

  std::optional<std::pair<Form, Partition>> run() && {
    for (NestId id = 0; id < form_.size(); ++id) {
      if (!(shares_[id] == Share::kWhole ? keep(id) : cut(id))) return std::nullopt;
    }
    if (!are_slots_apart() || !are_terms_few()) return std::nullopt;
    return std::pair(std::move(form_), std::move(partition_));
  }

 private:
  // Terms may be added up, and summed into a slot. A sink of anything else would run once a part.
  bool keep(NestId id) {
    const Nest& nest = form_[id];
    const auto is_term = [&](const Load& load) { return shares_[load.from] == Share::kTerm; };
    if (std::ranges::none_of(nest.loads, is_term)) {
      if (has(nest.op, ir::kReadsSlot)) partition_.whole.insert(nest.index);
      return !is_sink(nest.op);
    }
    shares_[id] = Share::kTerm;
    if (nest.op == Op::kStore) partition_.summed.push_back({nest.index, nest.width});
    if (is_sink(nest.op)) partition_.whole.insert(nest.index);
    return std::ranges::all_of(nest.loads, is_term) &&
           (nest.op == Op::kAdd || nest.op == Op::kStore || nest.op == Op::kAddOverRows);
  }

  bool cut(NestId id) {
    Nest& nest = form_.nests[id];
    if (!(nest.axes.empty() ? cut_slot(nest) : cut_axis(nest))) return false;
    for (size_t i = 0; i < nest.loads.size(); ++i) {
      Load& load = nest.loads[i];
      load.width /= partition_.parts;
      const int64_t reach = reach_of(whole_[id], whole_[id].loads[i]);
      const bool fits = shares_[load.from] == Share::kColumns
                            ? reach == whole_[load.from].width &&
                                  reads_within(nest, load, 0, form_[load.from].width)
                            : reach == 0 && shares_[load.from] == Share::kWhole;
      if (!fits) return false;
    }
    return true;
  }

  bool cut_slot(Nest& nest) {
    if (!is_column_wise_access(nest.op) || nest.width % partition_.parts != 0) return false;
    nest.width /= partition_.parts;
    const auto [known, is_new] = divided_widths_.try_emplace(nest.index, nest.width);
    if (is_new) partition_.divided.push_back({nest.index, nest.width});
    return known->second == nest.width;
  }

  bool cut_axis(Nest& nest) const {
    if (nest.axes[0] % partition_.parts != 0) return false;
    nest.axes[0] /= partition_.parts;
    if (reduces_outermost_axis(nest)) {
      nest.along.length /= partition_.parts;
      return nest.op == Op::kSum && nest.axes[0] > 1;
    }
    nest.width /= partition_.parts;
    if (nest.axes[0] > 1 || nest.axes.size() == 1) return true;
    nest.axes.erase(nest.axes.begin());
    for (Load& load : nest.loads) load.strides.erase(load.strides.begin());
    if (nest.end_reduced == 0) return true;
    --nest.first_reduced;
    --nest.end_reduced;
    return has_reduction_kernel(nest);
  }

  bool are_slots_apart() {
    for (const ir::Weight& weight : form_.weights) {
      for (const ir::Weight::Block& block : weight.blocks) partition_.whole.insert(block.slot);
    }
    return std::ranges::none_of(partition_.whole,
                                [&](int slot) { return divided_widths_.contains(slot); });
  }

  // Those of the other parts wait in memory, which must not outgrow that of the call's sequences.
  bool are_terms_few() const {
    int64_t columns = 0;
    for (const Nest& nest : whole_.nests) {
      if (nest.op == Op::kInput || nest.op == Op::kStore) columns += nest.width;
    }
    for (const auto [slot, width] : partition_.summed)
      columns -= int64_t{width} * (partition_.parts - 1);
    return columns >= 0;
  }

  const Form& whole_;
  Form form_;
  std::vector<Share> shares_;
  Partition partition_;
  std::map<int, int> divided_widths_;  // By slot.
};

}  // namespace

Partition cut_into_parts(Form& form, int most) {
  if (most == 1) return {};
  const std::vector<Share> shares = find_shares(form);
  for (int parts = most; parts > 1; --parts) {
    const auto divides_state = [&](const Nest& nest) {
      return nest.op != Op::kState || nest.width % parts == 0;
    };
    if (!std::ranges::all_of(form.nests, divides_state)) continue;
    if (auto cut = Cutter(form, shares, parts).run()) {
      form = std::move(cut->first);
      return std::move(cut->second);
    }
  }
  return {};
}

}  // namespace tenter::cpu
