// The twin of mma() against the PTX manual's formulas for where each number of a fragment lies.
#include <gtest/gtest.h>

#include <array>
#include <bit>

#include "tests/cuda/emulator/primitives.h"
#include "tests/cuda/emulator/threads.h"

using Real = float;
constexpr int kLoopThreads = 512;
#include "cells/cuda/kernels/grid_product.h"
#include "cells/cuda/kernels/product.h"
#include "cells/cuda/kernels/teams.h"

namespace tenter::cuda {
namespace {

// Small whole numbers, which every format holds exactly.
float a_at(int row, int depth) {
  return static_cast<float>((((row * 7) + (depth * depth)) % 23) - 11);
}
float b_at(int depth, int column) {
  return static_cast<float>((((depth * 5) + (column * column * 3)) % 19) - 9);
}

// The manual numbers a lane's values a0, a1..., from the low end of its first register.
template <class Format, int kRegisters, class ValueAt>
Array<unsigned, kRegisters> fragment(ValueAt value_at) {
  std::array<Format, size_t{kRegisters} * 4 / sizeof(Format)> values{};
  for (int i = 0; i < std::ssize(values); ++i) values[i] = narrow(value_at(i), Format{});
  return std::bit_cast<Array<unsigned, kRegisters>>(values);
}

template <class Format>
void check_mma() {
  constexpr bool kIsTf32 = sizeof(Format) == 4;
  std::array<std::array<float, 8>, 16> c{};
  std::mt19937 random(1);  // NOLINT(*-random-generator-seed)
  testing::run_threads({.threads = kWarpSize}, random, [&](Machine& host) {
    machine = &host;
    const int group = thread_index() >> 2;
    const int in_group = thread_index() % 4;
    const auto a = fragment<Format, 4>([&](int i) {
      if (kIsTf32) return a_at(group + (i == 0 || i == 2 ? 0 : 8), in_group + (i < 2 ? 0 : 4));
      return a_at(group + (i < 2 || (i >= 4 && i < 6) ? 0 : 8),
                  (in_group * 2) + (i & 1) + (i < 4 ? 0 : 8));
    });
    const auto b = fragment<Format, 2>([&](int i) {
      if (kIsTf32) return b_at(in_group + (i == 0 ? 0 : 4), group);
      return b_at((in_group * 2) + (i & 1) + (i < 2 ? 0 : 8), group);
    });
    Array<float, 4> sums{{1, 1, 1, 1}};
    mma(sums, a, b, Format{});
    for (int i = 0; i < 4; ++i) {
      c[group + (i < 2 ? 0 : 8)][(in_group * 2) + (i & 1)] = sums.items[i];
    }
  });
  for (int row = 0; row < 16; ++row) {
    for (int column = 0; column < 8; ++column) {
      float expected = 1;
      for (int depth = 0; depth < (kIsTf32 ? 8 : 16); ++depth) {
        expected += a_at(row, depth) * b_at(depth, column);
      }
      EXPECT_EQ(c[row][column], expected) << row << ", " << column;
    }
  }
}

TEST(CudaTwins, MmaFollowsTheManualsFragments) {
  check_mma<Half>();
  check_mma<BFloat>();
  check_mma<Tf32>();
}

TEST(CudaTwins, RoundingGoesToNearestEvenAndKeepsNan) {
  const auto through_bfloat = [](unsigned bits) {
    return bits_of(widen(narrow(float_with(bits), BFloat{})));
  };
  EXPECT_EQ(through_bfloat(0x3f808000), 0x3f800000);
  EXPECT_EQ(through_bfloat(0x3f818000), 0x3f820000);
  EXPECT_EQ(through_bfloat(0x3f808001), 0x3f810000);
  EXPECT_EQ(through_bfloat(0x7f7fffff), 0x7f800000);
  EXPECT_EQ(through_bfloat(0x7fffffff), 0x7fc00000);
  EXPECT_EQ(narrow(float_with(0x3f801001), Tf32{}).bits, 0x3f802000);
}

}  // namespace
}  // namespace tenter::cuda
