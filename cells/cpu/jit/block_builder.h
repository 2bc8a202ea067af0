// Builds a block, and keeps in registers what it stores and then loads again.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <limits>
#include <tuple>
#include <utility>

#include "cells/cpu/code_target.h"
#include "cells/cpu/jit/routine.h"

namespace tenter::cpu::jit {

class BlockBuilder;

// The result of an operation, or a constant that no block has yet.
struct Value {
  BlockBuilder* block = nullptr;
  int id = kNoInput;
  double constant = 0;
};

// For a store that is read after its routine ends.
inline constexpr int kForever = std::numeric_limits<int>::max();

class BlockBuilder {
 public:
  explicit BlockBuilder(CodeTarget target, std::vector<int> trips = {})
      : target_(target), block_{.trips = std::move(trips)} {}

  const CodeTarget& target() const { return target_; }
  int size() const { return static_cast<int>(block_.operations.size()); }
  int cursor(const Cursor& cursor);

  // The first `count` lanes hold numbers. Only padded memory is read beyond them.
  Value load(Address address, int count, bool is_padded);
  Value broadcast(Address address);
  // No sweep after number `last_reader` needs it.
  void store(Address address, Value value, int count, int last_reader);
  Value mask_of_first(int count);
  Value apply(Code code, std::initializer_list<Value> inputs);
  // The same value, which a later store to where it was loaded from cannot change.
  Value held(Value value);
  // Says that all of its lanes are equal.
  void mark_splat(Value value) { notes_[value.id].is_splat = true; }

  // Keeps the stores that sweeps from number `next_sweep` on need, and schedules what they need.
  Block finish(int next_sweep) &&;

 private:
  struct Note {
    bool is_splat = false;
    int last_reader = -1;  // Of a store.
  };
  using Key = std::tuple<Code, std::array<int, 3>, int, int, int, uint64_t>;

  int append(const Operation& operation);
  // `version` tells constants apart, and loads of one address.
  Value find_or_append(const Operation& operation, uint64_t version = 0);
  Value constant(double number);
  int last_store(Address address) const;
  Value read(const Operation& load, int count);

  CodeTarget target_;
  Block block_;
  std::vector<Note> notes_;  // By operation.
  absl::flat_hash_map<Key, int> known_;
  absl::flat_hash_map<std::pair<int, int>, int> last_stores_;  // By cursor and offset.
};

// In the block of one of the inputs.
Value apply(Code code, std::initializer_list<Value> inputs);

}  // namespace tenter::cpu::jit
