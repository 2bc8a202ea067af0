// The memory of a call. Each tensor has a slot, and a graph knows it only by that number.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace tenter::ir {

enum class Role : uint8_t {
  // Arguments.
  kInput,       // [steps, batch, width]: the caller's, or resets or noise
  kFirstState,  // [batch, width]
  kConstant,    // [batch, width]
  kVector,      // [width]
  kWeight,      // a matrix of `width` columns
  // Results.
  kOutput,     // [steps, batch, width]
  kLastState,  // [batch, width]
  kFaults,     // [batch, width]: how often each check has failed
};

struct Port {
  Role role{};
  int width = 0;
  // The graph sees the transpose of this weight, which spares each call a view of it.
  bool transposed = false;

  bool is_argument() const { return !is_result(); }
  bool is_result() const {
    return role == Role::kOutput || role == Role::kLastState || role == Role::kFaults;
  }
  bool has_steps() const { return role == Role::kInput || role == Role::kOutput; }

  bool operator==(const Port&) const = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Port& port) {
    return Hash::combine(std::move(hash), port.role, port.width, port.transposed);
  }
};

struct StateSlots {
  int first;
  int last;
};

class Signature {
 public:
  // Returns its slot.
  int add(Port port) {
    ports_.push_back(port);
    return size() - 1;
  }

  int size() const { return static_cast<int>(ports_.size()); }
  const Port& operator[](int slot) const { return ports_[slot]; }
  // In the order in which they were added.
  std::vector<int> slots(Role role) const {
    return slots_if([&](const Port& port) { return port.role == role; });
  }
  std::vector<int> arguments() const {
    return slots_if([](const Port& port) { return port.is_argument(); });
  }
  std::vector<int> results() const {
    return slots_if([](const Port& port) { return port.is_result(); });
  }
  std::vector<StateSlots> states() const {
    const std::vector<int> last = slots(Role::kLastState);
    std::vector<StateSlots> states;
    for (const int first : slots(Role::kFirstState)) states.push_back({first, last[states.size()]});
    return states;
  }

  // The slots that the passes add to those of the ports.
  int gradient(int slot) const { return size() + slot; }
  int valid() const { return 2 * size(); }  // [steps, batch, 1]: 0 in the padding.
  // Saved value number `index` as each step finds it, and as the step leaves it.
  int saved_before(int index) const { return valid() + 1 + (2 * index); }
  int saved(int index) const { return saved_before(index) + 1; }
  int slot_count(int saved_values) const { return saved_before(saved_values); }

  bool operator==(const Signature&) const = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Signature& signature) {
    return Hash::combine(std::move(hash), signature.ports_);
  }

 private:
  std::vector<int> slots_if(auto predicate) const {
    std::vector<int> slots;
    slots.reserve(ports_.size());
    for (int slot = 0; slot < size(); ++slot) {
      if (predicate(ports_[slot])) slots.push_back(slot);
    }
    return slots;
  }

  std::vector<Port> ports_;
};

}  // namespace tenter::ir
