#include "cells/cpu/jit/registers.h"

#include <algorithm>
#include <ranges>

namespace tenter::cpu::jit {
namespace {

// In operations.
constexpr int kSoon = 12;

}  // namespace

Registers::Registers(const Block& block, int count)
    : block_(block), values_(block.operations.size()), holders_(count, kNoInput) {
  for (int time = static_cast<int>(block.order.size()) - 1; time >= 0; --time) {
    for (const int input : block.operations[block.order[time]].in) {
      if (input == kNoInput) continue;
      std::vector<int>& uses = values_[input].uses;
      if (uses.empty() || uses.back() != time) uses.push_back(time);
    }
  }
}

int Registers::next_use(int value) const {
  for (const int time : std::views::reverse(values_[value].uses)) {
    if (time > now_) return time;
  }
  return kNever;
}

int Registers::dispensability(int index) const {
  const int value = holders_[index];
  if (value == kNoInput) return kNever;
  if (values_[value].uses.back() == now_) return -1;
  // One that is in memory too costs no store.
  return (next_use(value) - now_) * (is_in_memory(value) ? 8 : 1);
}

bool Registers::is_worth_loading(int value) const {
  const int wait = next_use(value) - now_;
  if (wait > kSoon) return false;
  int spare = 0;
  for (const int holder : holders_) {
    spare += static_cast<int>(holder == kNoInput ||
                              (is_in_memory(holder) && values_[holder].uses.back() > now_ + wait));
  }
  return spare > 1;  // The result needs one.
}

int Registers::take(Spill spill) {
  const int index = std::ranges::max(std::views::iota(0, static_cast<int>(holders_.size())), {},
                                     [&](int each) { return dispensability(each); });
  if (const int value = holders_[index]; value != kNoInput && !is_in_memory(value)) {
    if (free_places_.empty()) free_places_.push_back(stack_places_++);
    values_[value].on_stack = free_places_.back();
    free_places_.pop_back();
    spill(index, *on_stack(value));
  }
  assign(kNoInput, index);
  return index;
}

void Registers::assign(int value, int to) {
  if (holders_[to] != kNoInput) values_[holders_[to]].in_register.reset();
  holders_[to] = value;
  if (value != kNoInput) values_[value].in_register = to;
}

void Registers::advance() {
  for (const int input : block_.operations[block_.order[now_]].in) {
    if (input == kNoInput) continue;
    Whereabouts& value = values_[input];
    if (value.uses.empty() || value.uses.back() != now_) continue;
    value.uses.pop_back();
    if (!value.uses.empty()) continue;
    if (value.in_register) assign(kNoInput, *value.in_register);
    if (value.on_stack) free_places_.push_back(*value.on_stack);
  }
  ++now_;
}

}  // namespace tenter::cpu::jit
