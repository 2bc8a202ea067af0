#include "cells/runtime/trust.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "cells/cuda/target.h"
#include "cells/record/comparison.h"

namespace tenter::runtime {
namespace {

using OnDraw = decltype(record::RecordOptions::on_draw);
using RecordAgain = absl::FunctionRef<record::Recording(OnDraw)>;

constexpr const char* kSeedsItself =
    "the step makes or seeds a generator, so its steps do not draw one after the other";

at::Tensor state_of(at::Generator generator) {
  const std::scoped_lock lock(generator.mutex());
  return generator.get_state();
}

// Recording draws nothing, so a generator that the step sets back only shows if it is moved on:
// once before the step, and again wherever the step would draw.
class MovedGenerator {
 public:
  explicit MovedGenerator(at::Generator generator) : generator_(std::move(generator)) { move(); }
  MovedGenerator(const MovedGenerator&) = delete;
  MovedGenerator& operator=(const MovedGenerator&) = delete;
  // Not if another thread has drawn since, which would get the same numbers twice.
  ~MovedGenerator() {  // NOLINT(bugprone-exception-escape): the constructor has made these calls.
    const std::scoped_lock lock(generator_.mutex());
    if (generator_.get_state().equal(reached_)) generator_.set_state(left_.front());
  }

  void move() {
    was_set_back_ = was_set_back();
    left_.push_back(state_of(generator_));
    at::empty({1}, generator_.device()).uniform_(0, 1, generator_);
    reached_ = state_of(generator_);
  }

  bool was_set_back() const {
    const at::Tensor now = state_of(generator_);
    return was_set_back_ ||
           std::ranges::any_of(left_, [&](const at::Tensor& old) { return now.equal(old); });
  }

 private:
  at::Generator generator_;
  std::vector<at::Tensor> left_;
  at::Tensor reached_;
  bool was_set_back_ = false;
};

// One at a time in the process, or one thread's undoing would look like another's seeding.
bool seeds_a_generator(const record::Recording& first, RecordAgain record_again,
                       record::Recording& later) {
  static std::recursive_mutex mutex;
  const std::scoped_lock lock(mutex);
  std::map<const c10::GeneratorImpl*, MovedGenerator> generators;
  for (const record::Noise& noise : first.noise) {
    generators.try_emplace(noise.generator.unsafeGetGeneratorImpl(), noise.generator);
  }
  later = record_again([&](const at::Generator& generator) {
    const auto found = generators.find(generator.unsafeGetGeneratorImpl());
    if (found != generators.end()) found->second.move();
  });
  return std::ranges::any_of(generators,
                             [](const auto& item) { return item.second.was_set_back(); });
}

// And put back afterwards, which leaves no other trace.
bool was_seeded_for_the_draw(const record::Noise& noise) {
  return !cuda::is_capturing(noise.generator.device()) &&
         noise.seed != noise.generator.current_seed();
}

// Two are the same stream of numbers only if they are one object, with one seed.
bool draws_alike(const record::Recording& first, const record::Recording& later) {
  return std::ranges::equal(first.noise, later.noise, [](const auto& a, const auto& b) {
    return a.generator == b.generator && a.seed == b.seed;
  });
}

}  // namespace

std::optional<record::Obstacle> vet_step(record::Recurrence& recurrence,
                                         const record::Sequence& sequence, at::ScalarType dtype,
                                         CompiledStep& step, const record::Recording& first,
                                         int64_t steps) {
  if (std::ranges::any_of(first.noise, was_seeded_for_the_draw))
    return record::Obstacle{kSeedsItself};
  const std::type_info* author = recurrence.author();
  if (steps < 2 || (author == nullptr && first.hook_authors == 0)) return std::nullopt;
  std::atomic<int64_t>& agreements = step.agreements(
      author != nullptr ? *author : typeid(void), first.hook_authors ^ recurrence.author_number());
  const int64_t count = std::min(steps - 1, kAgreementsForTrust - agreements.load());
  if (count <= 0) return std::nullopt;
  // A generator cannot be read during a capture.
  const bool sees_all =
      first.noise.empty() || !cuda::is_capturing(first.noise[0].generator.device());

  const auto record_again = [&](OnDraw on_draw) {
    return record::record_step(recurrence, sequence,
                               {.dtype = dtype, .on_draw = std::move(on_draw)});
  };
  const record::Comparison comparison(recurrence, first);
  for (int64_t i = 0; i < count; ++i) {
    record::Recording later;
    bool seeds = false;
    if (i == 0 && sees_all && !first.noise.empty()) {
      seeds = seeds_a_generator(first, record_again, later);
    } else {
      later = record_again({});
    }
    if (later.obstacle && later.obstacle->expected) return later.obstacle;  // A hook is new.
    if (!later.obstacle && later.hook_authors != first.hook_authors)
      return record::Obstacle{"a traced hook came or went during the call", /*expected=*/true};
    try {
      comparison.expect_same(later, /*is_last=*/i + 1 == count);
    } catch (const record::DiffersEachTime&) {
      agreements = 0;
      throw;
    }
    if (seeds || !draws_alike(first, later)) return record::Obstacle{kSeedsItself};
  }
  if (sees_all) agreements += count;
  return std::nullopt;
}

}  // namespace tenter::runtime
