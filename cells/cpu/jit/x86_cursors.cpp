#include "cells/cpu/jit/x86_cursors.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <utility>

namespace tenter::cpu::jit {
namespace {

constexpr std::array kAddressRegisters{
    Xbyak::Operand::RCX, Xbyak::Operand::RDX, Xbyak::Operand::RBX, Xbyak::Operand::RSI,
    Xbyak::Operand::R8,  Xbyak::Operand::R9,  Xbyak::Operand::R10, Xbyak::Operand::R11,
    Xbyak::Operand::R12, Xbyak::Operand::R13};
// A cursor that stands still may be loaded anew for so few uses.
constexpr int kFewUses = 4;

std::vector<int> uses_of_cursors(const Block& block) {
  std::vector<int> uses(block.cursors.size());
  for (const Operation& operation : block.operations) {
    if (operation.touches_memory()) ++uses[operation.address.cursor];
  }
  return uses;
}

template <class Key>
std::vector<size_t> greatest_first(const std::vector<Key>& keys) {
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return keys[index]; });
  return order;
}

bool leaves_enough_registers(const Block& block, const GeneralRegisters& bases) {
  const std::vector<int> uses = uses_of_cursors(block);
  const GeneralRegisters cursors = registers_of_cursors(block, bases);
  for (size_t cursor = 0; cursor < cursors.size(); ++cursor) {
    if (!cursors[cursor] && (block.cursors[cursor].moves() || uses[cursor] > kFewUses))
      return false;
  }
  return true;
}

}  // namespace

GeneralRegisters registers_of_bases(const Routine& routine) {
  // Those that move come first, and then the busiest.
  std::vector<std::pair<bool, int>> claims;
  claims.reserve(routine.bases.size());
  for (const Base& base : routine.bases) claims.emplace_back(base.moves(), 0);
  for (const Block& block : routine.blocks) {
    for (size_t cursor = 0; const int uses : uses_of_cursors(block))
      claims[block.cursors[cursor++].base].second += uses;
  }
  const std::vector<size_t> order = greatest_first(claims);
  GeneralRegisters bases(order.size());
  size_t count = std::min(order.size(), kAddressRegisters.size());
  for (size_t rank = 0; rank < count; ++rank) bases[order[rank]].emplace(kAddressRegisters[rank]);
  const auto suits = [&](const Block& block) { return leaves_enough_registers(block, bases); };
  while (count > 0 && !std::ranges::all_of(routine.blocks, suits)) bases[order[--count]].reset();
  return bases;
}

GeneralRegisters registers_of_cursors(const Block& block, const GeneralRegisters& bases) {
  auto next_free = std::ranges::count_if(bases, [](const auto& each) { return each.has_value(); });
  GeneralRegisters unclaimed = bases;
  GeneralRegisters cursors(block.cursors.size());
  for (const size_t cursor : greatest_first(uses_of_cursors(block))) {
    cursors[cursor] = std::exchange(unclaimed[block.cursors[cursor].base], std::nullopt);
    if (!cursors[cursor] && next_free < std::ssize(kAddressRegisters))
      cursors[cursor].emplace(kAddressRegisters[next_free++]);
  }
  return cursors;
}

}  // namespace tenter::cpu::jit
