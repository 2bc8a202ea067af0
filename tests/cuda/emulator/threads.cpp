#include "tests/cuda/emulator/threads.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "cells/cuda/kernels/arguments.h"
#include "cells/cuda/kernels/numbers.h"
#include "tests/cuda/emulator/memory.h"

namespace tenter::testing {
namespace {

using cuda::kExchangeBytes;
using cuda::kWarpSize;

// Unoptimized code keeps each of a kernel's values on the stack.
constexpr size_t kStackBytes = 512 << 10;
constexpr int kMaxIdlePolls = 100'000;

// Sixteen bytes on their way to shared memory.
struct Transfer {
  char* to;
  std::array<char, 16> bytes;

  void land() const { std::ranges::copy(bytes, to); }
};

struct Fiber {
  cuda::ThreadPlace place{};
  int member = 0;  // Its block's number among those that run together.
  int exchanges = 0;
  ucontext_t start{};
  bool has_started = false;
  std::jmp_buf suspended{};
};

using Barrier = std::vector<Fiber*>;

// PTX's mbarrier, for one arrival in each phase.
struct ByteBarrier {
  int phase = 0;
  bool has_arrival = false;
  int missing_bytes = 0;
  std::vector<Transfer> under_way;
  Barrier waiting;
};

struct Warp {
  Barrier barrier;
  // Two, because a lane may pass its next value while others still read the last.
  std::array<std::array<char, size_t{kWarpSize} * kExchangeBytes>, 2> passed{};
};

struct Block {
  std::vector<cuda::Packet<char>> shared;
  std::vector<Warp> warps;
  Barrier barrier;
  int started = 0;
  int finished = 0;

  char* bytes() { return reinterpret_cast<char*>(shared.data()); }
};

// Blocks that run at the same time: a cluster, or all of a cooperative launch.
class Gang final : public cuda::Machine {
 public:
  Gang(const cuda::LaunchShape& shape, int members, std::mt19937& random,
       const std::function<void(cuda::Machine&)>& kernel, int device)
      : shape_(shape),
        device_(device),
        random_(random),
        kernel_(kernel),
        blocks_(members),
        fibers_(static_cast<size_t>(members) * shape.threads) {}

  void run(int first_block, int layer) {
    for (Block& block : blocks_) {
      block = {.shared = std::vector<cuda::Packet<char>>((shape_.shared_bytes + 15) / 16),
               .warps = std::vector<Warp>((shape_.threads + kWarpSize - 1) / kWarpSize)};
      std::fill_n(block.bytes(), shape_.shared_bytes, static_cast<char>(kPoison));
    }
    byte_barriers_.clear();
    Barrier all;
    for (size_t i = 0; i < fibers_.size(); ++i) all.push_back(&start(i, first_block, layer));
    release(all);

    running = this;
    while (!ready_.empty() && error_.empty()) {
      current_ = ready_.back();
      ready_.pop_back();
      resume();
    }
    running = nullptr;
    const auto is_done = [&](const Block& block) { return block.finished == shape_.threads; };
    if (error_.empty() && !std::ranges::all_of(blocks_, is_done)) {
      error_ = "some threads wait at a barrier that the others never reach";
    }
    for (const auto& [address, barrier] : byte_barriers_) {
      if (error_.empty() && (!barrier.under_way.empty() || barrier.missing_bytes != 0)) {
        error_ = "a block has ended without the bytes that were sent to it";
      }
    }
    if (!error_.empty()) throw std::runtime_error("emulator: " + error_);
  }

  const cuda::ThreadPlace& place() override { return current_->place; }
  void sync_block() override { wait(block().barrier, shape_.threads); }
  void sync_cluster() override { wait(cluster_barrier_, shape_.cluster * shape_.threads); }

  void pause() override {
    if (++idle_polls_ > kMaxIdlePolls) fail("a thread polls for ever");
    ready_.push_front(current_);
    suspend();
  }

  const char* exchange(const void* own, size_t bytes) override {
    Warp& warp = block().warps[place().thread / kWarpSize];
    char* passed = warp.passed[current_->exchanges++ % 2].data();
    std::memcpy(passed + (ptrdiff_t{place().thread % kWarpSize} * kExchangeBytes), own, bytes);
    wait(warp.barrier, kWarpSize);
    return passed;
  }

  char* in_block(char* shared, int rank) override {
    if (rank >= shape_.cluster) fail("a block outside the cluster");
    Block& other = blocks_[rank];
    if (other.started == 0 || other.finished == shape_.threads) fail("a block that is not running");
    return other.bytes() + (shared - block().bytes());
  }

  void start_barrier(char* barrier) override {
    check(barrier, sizeof(uint64_t));
    byte_barriers_[barrier] = {};
  }

  void expect_bytes(char* address, int bytes) override {
    ByteBarrier& barrier = barrier_at(address);
    if (std::exchange(barrier.has_arrival, true)) fail("a second arrival in one phase");
    barrier.missing_bytes += bytes;
    deliver(barrier);
  }

  void send_packet(char* to, const void* packet, char* address) override {
    if (shape_.cluster == 1) fail("a send without a cluster");
    ByteBarrier& barrier = barrier_at(address);
    barrier.under_way.push_back(start_transfer(to, packet));
    if (!barrier.waiting.empty()) deliver(barrier);
  }

  void wait_for_bytes(char* address, int parity) override {
    ByteBarrier& barrier = barrier_at(address);
    if (barrier.phase % 2 == parity) deliver(barrier);
    if (barrier.phase % 2 != parity) return;
    barrier.waiting.push_back(current_);
    suspend();
  }

  void check(const void* address, size_t bytes) override {
    if (reinterpret_cast<uintptr_t>(address) % bytes != 0) fail("a misaligned address");
    const auto holds = [&](Block& each) {
      const uintptr_t offset =
          reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(each.bytes());
      return std::cmp_less(offset, shape_.shared_bytes) &&
             std::cmp_less_equal(offset + bytes, shape_.shared_bytes);
    };
    const bool shared = shape_.cluster > 1 ? std::ranges::any_of(blocks_, holds) : holds(block());
    if (!shared && !TrackedTensors::contain(address, bytes, device_))
      fail("an address out of range");
  }

 private:
  static inline thread_local Gang* running = nullptr;

  static void enter() {
    ++running->block().started;
    running->kernel_(*running);
    ++running->block().finished;
    _longjmp(running->scheduler_, 1);
  }

  Fiber& start(size_t index, int first_block, int layer) {
    // Kept between launches, so that their pages stay mapped.
    thread_local std::vector<std::unique_ptr<std::array<char, kStackBytes>>> stacks;
    if (stacks.size() == index) {
      stacks.push_back(std::make_unique_for_overwrite<std::array<char, kStackBytes>>());
    }
    Fiber& fiber = fibers_[index];
    fiber.member = static_cast<int>(index / shape_.threads);
    fiber.exchanges = 0;
    fiber.has_started = false;
    fiber.place = {static_cast<int>(index % shape_.threads),
                   first_block + fiber.member,
                   static_cast<int>(shape_.blocks),
                   layer,
                   shape_.layers,
                   shape_.cluster,
                   blocks_[fiber.member].bytes()};
    getcontext(&fiber.start);
    fiber.start.uc_stack = {.ss_sp = stacks[index]->data(), .ss_size = kStackBytes};
    makecontext(&fiber.start, &enter, 0);
    return fiber;
  }

  // Until it lands, whoever reads there finds neither the old bytes nor the new.
  Transfer start_transfer(char* to, const void* from) {
    Transfer transfer{to};
    check(to, transfer.bytes.size());
    std::memcpy(transfer.bytes.data(), from, transfer.bytes.size());
    std::memset(to, kPoison, transfer.bytes.size());
    return transfer;
  }

  ByteBarrier& barrier_at(char* address) {
    if (!byte_barriers_.contains(address)) fail("a barrier that was not started");
    return byte_barriers_[address];
  }

  void deliver(ByteBarrier& barrier) {
    for (const Transfer& transfer : std::exchange(barrier.under_way, {})) {
      transfer.land();
      barrier.missing_bytes -= static_cast<int>(transfer.bytes.size());
    }
    if (!barrier.has_arrival || barrier.missing_bytes != 0) return;
    ++barrier.phase;
    barrier.has_arrival = false;
    release(barrier.waiting);
  }

  Block& block() { return blocks_[current_->member]; }

  // Not swapcontext(), whose system call for the signal mask would take half of the time.
  void resume() {
    if (_setjmp(scheduler_) != 0) return;
    if (std::exchange(current_->has_started, true)) _longjmp(current_->suspended, 1);
    setcontext(&current_->start);
  }
  void suspend() {
    if (_setjmp(current_->suspended) == 0) _longjmp(scheduler_, 1);
  }

  // The fiber is never resumed: kernels hold nothing that needs unwinding.
  void fail(const char* what) {
    error_ = std::string(what) + ", in thread " + std::to_string(place().thread) + " of block " +
             std::to_string(place().block);
    suspend();
  }

  void wait(Barrier& barrier, int count) {
    idle_polls_ = 0;
    barrier.push_back(current_);
    if (std::ssize(barrier) == count) release(barrier);
    suspend();
  }

  // Keeps the lanes of a warp together, or none would get past a shuffle before nearly all had.
  void release(Barrier& barrier) {
    std::ranges::shuffle(barrier, random_);
    std::vector<uint64_t> turns(fibers_.size() / kWarpSize + 1);
    if (barrier.size() > kWarpSize) {
      std::ranges::generate(turns, std::ref(random_));
      std::ranges::stable_sort(barrier, {}, [&](const Fiber* fiber) {
        return turns[(fiber - fibers_.data()) / kWarpSize];
      });
    }
    ready_.insert(ready_.end(), barrier.begin(), barrier.end());
    barrier.clear();
  }

  const cuda::LaunchShape& shape_;
  int device_;
  std::mt19937& random_;
  const std::function<void(cuda::Machine&)>& kernel_;
  std::vector<Block> blocks_;
  std::vector<Fiber> fibers_;
  Barrier cluster_barrier_;
  std::map<char*, ByteBarrier> byte_barriers_;
  std::deque<Fiber*> ready_;
  Fiber* current_ = nullptr;
  std::jmp_buf scheduler_{};
  int idle_polls_ = 0;
  std::string error_;
};

}  // namespace

void run_threads(const cuda::LaunchShape& shape, std::mt19937& random,
                 const std::function<void(cuda::Machine&)>& kernel, int device) {
  const int members = shape.cooperative ? static_cast<int>(shape.blocks) : shape.cluster;
  const int gangs = static_cast<int>(shape.blocks) / members;
  std::vector<int> order(static_cast<size_t>(gangs) * shape.layers);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  Gang gang(shape, members, random, kernel, device);
  for (const int index : order) gang.run(index % gangs * members, index / gangs);
}

}  // namespace tenter::testing
