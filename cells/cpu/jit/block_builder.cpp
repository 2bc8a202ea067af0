#include "cells/cpu/jit/block_builder.h"

#include <algorithm>
#include <bit>

#include "cells/cpu/jit/schedule.h"

namespace tenter::cpu::jit {
namespace {

bool moves_lanes(Code code) {
  return code == Code::kInterleaveLower || code == Code::kInterleaveUpper ||
         code == Code::kEvenPieces || code == Code::kOddPieces;
}

}  // namespace

int BlockBuilder::cursor(const Cursor& cursor) {
  std::vector<Cursor>& cursors = block_.cursors;
  const auto index = std::ranges::find(cursors, cursor) - cursors.begin();
  if (index == std::ssize(cursors)) cursors.push_back(cursor);
  return static_cast<int>(index);
}

int BlockBuilder::append(const Operation& operation) {
  block_.operations.push_back(operation);
  notes_.emplace_back();
  return size() - 1;
}

Value BlockBuilder::find_or_append(const Operation& operation, uint64_t version) {
  const Key key{operation.code,           operation.in,    operation.address.cursor,
                operation.address.offset, operation.lanes, version};
  const auto [known, is_new] = known_.try_emplace(key, size());
  if (is_new) append(operation);
  return {this, known->second};
}

Value BlockBuilder::constant(double number) {
  const Value value = find_or_append({.code = Code::kConstant, .constant = number},
                                     std::bit_cast<uint64_t>(number));
  mark_splat(value);
  return value;
}

Value BlockBuilder::mask_of_first(int count) {
  return find_or_append({.code = Code::kConstant, .lanes = count});
}

int BlockBuilder::last_store(Address address) const {
  const auto found = last_stores_.find(std::pair(address.cursor, address.offset));
  return found == last_stores_.end() ? kNoInput : found->second;
}

Value BlockBuilder::read(const Operation& load, int count) {
  int latest = kNoInput;
  for (int lane = 0; lane < count; ++lane) {
    const int store = last_store(load.address.shifted(lane));
    if (store != kNoInput) notes_[store].last_reader = kForever;
    latest = std::max(latest, store);
  }
  return find_or_append(load, (uint64_t{kForever} * count) + latest);
}

Value BlockBuilder::load(Address address, int count, bool is_padded) {
  const int store = last_store(address);
  bool is_forwarded =
      store != kNoInput && block_.operations[store].address.offset == address.offset;
  for (int lane = 1; lane < count && is_forwarded; ++lane)
    is_forwarded = last_store(address.shifted(lane)) == store;
  if (is_forwarded) return {this, block_.operations[store].in[0]};
  if (is_padded || count == target_.lanes())
    return read({.code = Code::kLoad, .address = address, .lanes = target_.lanes()}, count);
  return read({.code = Code::kLoadFirst,
               .in = {mask_of_first(count).id, kNoInput, kNoInput},
               .address = address,
               .lanes = count},
              count);
}

Value BlockBuilder::broadcast(Address address) {
  if (const int store = last_store(address); store != kNoInput) {
    const int stored = block_.operations[store].in[0];
    if (notes_[stored].is_splat) return {this, stored};
  }
  const Value value = read({.code = Code::kBroadcast, .address = address, .lanes = 1}, 1);
  mark_splat(value);
  return value;
}

void BlockBuilder::store(Address address, Value value, int count, int last_reader) {
  const int id = append({.code = Code::kStore,
                         .in = {held(value).id, kNoInput, kNoInput},
                         .address = address,
                         .lanes = count});
  notes_[id].last_reader = last_reader;
  for (int lane = 0; lane < count; ++lane)
    last_stores_[{address.cursor, address.offset + lane}] = id;
}

Value BlockBuilder::apply(Code code, std::initializer_list<Value> inputs) {
  Operation operation{.code = code};
  bool is_splat = !moves_lanes(code);
  for (int i = 0; const Value& input : inputs) {
    operation.in[i] = input.block == nullptr ? constant(input.constant).id : input.id;
    is_splat = notes_[operation.in[i++]].is_splat && is_splat;
  }
  const Value result = find_or_append(operation);
  if (is_splat) mark_splat(result);
  return result;
}

Value BlockBuilder::held(Value value) {
  if (value.block == nullptr) return constant(value.constant);
  const Operation& source = block_.operations[value.id];
  return source.is_lazy() && source.reads_memory() ? apply(Code::kCopy, {value}) : value;
}

Block BlockBuilder::finish(int next_sweep) && {
  std::vector<bool> is_needed(size());
  for (int id = size() - 1; id >= 0; --id) {
    if (notes_[id].last_reader >= next_sweep) is_needed[id] = true;
    if (!is_needed[id]) continue;
    const Operation& operation = block_.operations[id];
    for (const int input : operation.in) {
      if (input != kNoInput) is_needed[input] = true;
    }
    if (!operation.is_lazy()) block_.order.push_back(id);
  }
  std::ranges::reverse(block_.order);
  schedule(block_, target_);
  return std::move(block_);
}

Value apply(Code code, std::initializer_list<Value> inputs) {
  const auto has_block = [](const Value& value) { return value.block != nullptr; };
  return std::ranges::find_if(inputs, has_block)->block->apply(code, inputs);
}

}  // namespace tenter::cpu::jit
