#include "cells/cpu/jit/schedule.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <span>
#include <utility>

namespace tenter::cpu::jit {
namespace {

// How far an operation may overtake, and how many registers those that did must leave free.
constexpr int kWindow = 256;
constexpr int kSpareRegisters = 4;

// In the time that one operation takes to start, which is half a cycle.
int latency_of(Code code) {
  switch (code) {
    case Code::kDivide:
    case Code::kRoot:
      return 24;
    case Code::kStore:
    case Code::kLoadFirst:
      return 16;
    case Code::kFma:
      return 8;
    case Code::kAdd:
    case Code::kSubtract:
    case Code::kMultiply:
    case Code::kScale:
    case Code::kRound:
    case Code::kFloor:
    case Code::kTrunc:
    case Code::kEvenPieces:
    case Code::kOddPieces:
      return 6;
    default:
      return 2;
  }
}

class Scheduler {
 public:
  Scheduler(const Block& block, CodeTarget target)
      : operations_(block.operations),
        lanes_(target.lanes()),
        registers_ahead_(target.registers() - kSpareRegisters),
        nodes_(block.operations.size()) {
    for (const int id : block.order) link(id);
  }

  std::vector<int> run(const std::vector<int>& built) && {
    std::vector<int> order;
    for (auto oldest = built.begin(); oldest != built.end();) {
      const std::span window(oldest, std::min<int64_t>(kWindow, built.end() - oldest));
      order.push_back(choose(window));
      start(order.back());
      while (oldest != built.end() && nodes_[*oldest].has_started) ++oldest;
    }
    return order;
  }

 private:
  struct Node {
    absl::InlinedVector<int, 4> followers;
    int waits_for = 0;
    int uses_left = 0;
    int ready_at = 0;
    bool has_started = false;
  };
  // What has happened to one aligned vector of memory.
  struct History {
    int store = kNoInput;
    std::vector<int> readers_since;
  };

  void follow(int earlier, int later) {
    if (earlier == kNoInput || earlier == later) return;
    nodes_[earlier].followers.push_back(later);
    ++nodes_[later].waits_for;
  }

  // Memory is touched when `id` runs, which for a lazy load is its user.
  void link_access(const Operation& access, int id) {
    const auto [cursor, offset] = access.address;
    for (int vector = offset / lanes_; vector * lanes_ < offset + access.lanes; ++vector) {
      History& history = histories_[{cursor, vector}];
      follow(history.store, id);
      if (access.code == Code::kStore) {
        for (const int reader : history.readers_since) follow(reader, id);
        history = {id, {}};
      } else {
        history.readers_since.push_back(id);
      }
    }
  }

  void link(int id) {
    const Operation& operation = operations_[id];
    for (const int input : operation.in) {
      if (input == kNoInput) continue;
      if (!operations_[input].is_lazy()) {
        follow(input, id);
        ++nodes_[input].uses_left;
      } else if (operations_[input].reads_memory()) {
        link_access(operations_[input], id);
      }
    }
    if (operation.touches_memory()) link_access(operation, id);
  }

  bool needs_register(int id) const {
    const auto frees = [&](int input) { return input != kNoInput && nodes_[input].uses_left == 1; };
    return operations_[id].code != Code::kStore && std::ranges::none_of(operations_[id].in, frees);
  }

  // The first that could start now, or else the one that can soonest.
  int choose(std::span<const int> window) const {
    const auto is_live = [&](int id) { return nodes_[id].has_started && nodes_[id].uses_left > 0; };
    const bool has_room = std::ranges::count_if(window, is_live) < registers_ahead_;
    int best = window[0];
    for (const int id : window) {
      if (nodes_[best].ready_at <= now_) break;
      const Node& node = nodes_[id];
      if (!node.has_started && node.waits_for == 0 && node.ready_at < nodes_[best].ready_at &&
          (has_room || !needs_register(id))) {
        best = id;
      }
    }
    return best;
  }

  void start(int id) {
    Node& node = nodes_[id];
    node.has_started = true;
    now_ = std::max(now_, node.ready_at) + 1;
    for (const int follower : node.followers) {
      --nodes_[follower].waits_for;
      nodes_[follower].ready_at =
          std::max(nodes_[follower].ready_at, now_ - 1 + latency_of(operations_[id].code));
    }
    for (const int input : operations_[id].in) {
      if (input != kNoInput && !operations_[input].is_lazy()) --nodes_[input].uses_left;
    }
  }

  const std::vector<Operation>& operations_;
  int lanes_;
  int registers_ahead_;
  std::vector<Node> nodes_;
  absl::flat_hash_map<std::pair<int, int>, History> histories_;  // By cursor and vector.
  int now_ = 0;
};

}  // namespace

void schedule(Block& block, CodeTarget target) {
  block.order = Scheduler(block, target).run(block.order);
}

}  // namespace tenter::cpu::jit
