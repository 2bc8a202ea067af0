// Decides whose computed values are in a parametrized module's members.
//
// Each call of the module, or of one around it, makes a claim, and the latest claim's values are in
// the members. A claim waits for another thread's unless that one comes from further out: the
// outer call may have handed this part of its work over, and be waiting for it.
#pragma once

#include <tenter/hookable.h>

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "module/tools/draws.h"

namespace tenter::detail {

class ValueCache {
 public:
  struct Values {
    std::vector<std::pair<at::Tensor*, at::Tensor>> by_member;
    std::thread::id author;    // Of their autograd history, if they have one.
    std::vector<Draws> draws;  // For each member.
    bool for_call = false;
  };
  struct Claim {
    std::thread::id thread;
    size_t distance;
    std::shared_ptr<const Values> values;  // Null until they are computed.
    std::shared_ptr<const Values> outer;   // Those that would not do, and are to be repeated.
  };
  using Ticket = std::list<Claim>::iterator;

  // An outer claim's values stand, unless they lack a history that this one needs. Another thread's
  // history will not do, since its backward pass may free that.
  Ticket claim(size_t distance, bool needs_grad);
  // For a claim that has got no values.
  void fill(Ticket ticket, Values values);
  void release(Ticket ticket);
  bool is_claimed();

 private:
  void show(const std::shared_ptr<const Values>& values);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Claim> claims_;
  std::shared_ptr<const Values> shown_;
};

}  // namespace tenter::detail
