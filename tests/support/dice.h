// Seeded choices, which are the same with every standard library.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

namespace tenter::testing {

class Dice {
 public:
  explicit Dice(unsigned seed) : random_(seed) {}

  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool one_in(int64_t count) { return below(count) == 0; }

  template <class Choice>
  Choice pick(std::initializer_list<Choice> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  // The last are the likeliest.
  template <class Choice>
  Choice recent(const std::vector<Choice>& choices) {
    const int64_t count = std::ssize(choices);
    return choices[count - 1 - below(1 + below(count))];
  }

 private:
  std::mt19937 random_;
};

}  // namespace tenter::testing
