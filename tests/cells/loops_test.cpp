// Index maps, the verifier and the printers of the compiler's middle. It needs no LibTorch.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

#include "cells/cpu/program.h"
#include "cells/ir/arrange.h"
#include "cells/ir/print.h"
#include "cells/ir/verify.h"
#include "cells/loops/form.h"

namespace tenter::testing {
namespace {

using Columns = std::vector<int>;

// The column that each column of the view reads.
Columns columns_read(const ir::IndexMap& map) {
  Columns columns{map.offset()};
  for (const ir::Axis& axis : map.axes()) {
    Columns finer;
    for (const int column : columns) {
      for (int i = 0; i < axis.size; ++i) finer.push_back(column + (i * axis.stride));
    }
    columns = std::move(finer);
  }
  return columns;
}

Columns viewed(const Columns& row, const ir::IndexMap& map) {
  Columns columns = columns_read(map);
  for (int& column : columns) column = row.at(column);
  return columns;
}

// Up to three short axes with small strides of either sign. It starts near column 0.
ir::IndexMap random_map(std::mt19937& random) {
  const auto below = [&](unsigned end) { return static_cast<int>(random() % end); };
  constexpr std::array kStrides{0, 1, 1, 2, 3, 4, 6, 8, 12, 16};
  ir::Axes axes(1 + below(3));
  for (ir::Axis& axis : axes) {
    axis.size = 1 + below(4);
    axis.stride = kStrides[below(kStrides.size())];
    if (below(4) == 0) axis.stride = -axis.stride;
  }
  const ir::IndexMap map(0, axes);
  return map.shifted(below(3) - map.lowest());
}

// The last node of a graph of views, cats, sums and literals, for one input.
Columns rearranged(const ir::Graph& graph, ir::NodeId result, const Columns& input) {
  std::vector<Columns> values;
  for (const ir::Node& node : graph.nodes) {
    Columns value;
    if (node.op == ir::Op::kView) {
      value = viewed(values[node.inputs[0]], node.map);
    } else if (node.op == ir::Op::kCat) {
      for (int block = 0; block < node.index; ++block) {
        for (const ir::NodeId piece : node.inputs) {
          const int each = graph[piece].width / node.index;
          for (int i = 0; i < each; ++i) value.push_back(values[piece][(block * each) + i]);
        }
      }
    } else if (node.op == ir::Op::kSum) {
      const auto [length, inner] = node.along;
      value.resize(node.width);
      for (int i = 0; i < node.width * length; ++i) {
        value[(i / (length * inner) * inner) + (i % inner)] += values[node.inputs[0]][i];
      }
    } else {
      value = node.op == ir::Op::kInput ? input : Columns{static_cast<int>(node.literal)};
    }
    values.push_back(std::move(value));
  }
  return values[result];
}

TEST(IndexMap, ThroughAnotherReadsWhatTheTwoWould) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int merged = 0;
  for (int i = 0; i < 100'000; ++i) {
    const ir::IndexMap inner = random_map(random);
    const ir::IndexMap outer = random_map(random);
    if (outer.highest() >= inner.width()) continue;
    const std::optional<ir::IndexMap> both = outer.through(inner);
    if (!both) continue;
    merged += static_cast<int>(inner.axes().size() > 1 && outer.axes().size() > 1);
    ASSERT_EQ(columns_read(*both), viewed(columns_read(inner), outer))
        << ir::print(outer) << " through " << ir::print(inner);
  }
  EXPECT_GT(merged, 100);
}

TEST(IndexMap, TheTransposeOfAViewAddsEachColumnToItsSource) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  int checked = 0;
  for (int i = 0; i < 3000; ++i) {
    const ir::IndexMap map = random_map(random);
    if (!has_transpose(map)) continue;
    Columns gradient(map.width());
    for (int& number : gradient) number = static_cast<int>(1 + (random() % 1000));
    Columns expected(map.highest() - map.lowest() + 1);
    for (int from = 0; const int to : columns_read(map))
      expected[to - map.lowest()] += gradient[from++];

    ir::Builder builder;
    const ir::Expr result = transpose_view(builder.source(ir::Op::kInput, map.width(), 0), map);
    verify(builder.graph());
    ASSERT_EQ(rearranged(builder.graph(), result.id, gradient), expected) << ir::print(map);
    ++checked;
  }
  EXPECT_GT(checked, 1500);
}

TEST(IndexMap, OverlappingWindowsHaveNoTranspose) {
  EXPECT_FALSE(has_transpose(ir::IndexMap(0, {{4, 1}, {3, 1}})));
}

// A state of [rows, 8] that adds an input to each of its rows, and gives their products with it.
ir::Graph memory_step(int rows) {
  ir::Builder builder;
  const ir::Expr key = spread(Tanh(builder.source(ir::Op::kInput, 8, 0)), {rows, 8});
  const ir::Expr state = builder.source(ir::Op::kState, rows * 8, 1);
  const ir::Expr next = state + key;
  builder.sink(ir::Op::kNext, {next, state}, 2);
  builder.sink(ir::Op::kStore, {builder.sum(next * key, {8, 1})}, 3);
  return builder.graph();
}

TEST(Verify, RejectsPlantedFaults) {
  struct Fault {
    ir::NodeId node;
    std::function<void(ir::Node&)> plant;
    const char* complaint;
  };
  const std::vector<Fault> faults{
      {1, [](ir::Node& tanh) { tanh.inputs.push_back(0); }, "has the wrong number of inputs"},
      {1, [](ir::Node& tanh) { tanh.inputs[0] = 1; }, "reads no earlier value"},
      {6, [](ir::Node& mul) { mul.inputs[0] = 5; }, "reads no earlier value"},
      {4, [](ir::Node& add) { add.level = ir::Level::kHoisted; }, "varies less than its input"},
      {1, [](ir::Node& tanh) { tanh.op = ir::Op::kProduct; }, "has no weight"},
      {5, [](ir::Node& next) { next.inputs[1] = 4; }, "has no state"},
      {2, [](ir::Node& view) { view.map = view.map.shifted(1); }, "has a width that does not fit"},
      {2, [](ir::Node& view) { view.map = view.map.shifted(-1); }, "has a width that does not fit"},
      {4, [](ir::Node& add) { add.inputs[1] = 1; }, "has a width that does not fit"},
      {7, [](ir::Node& sum) { sum.along.inner = 3; }, "has a width that does not fit"},
  };
  EXPECT_NO_THROW(verify(memory_step(4)));
  for (const auto& [node, plant, complaint] : faults) {
    ir::Graph graph = memory_step(4);
    plant(graph.nodes[node]);
    EXPECT_THAT([&] { verify(graph); },
                ::testing::ThrowsMessage<std::logic_error>(
                    ::testing::HasSubstr("Node %" + std::to_string(node) + " " + complaint)));
  }
}

TEST(Print, ShowsAGraph) {
  EXPECT_EQ(ir::print(memory_step(4)), R"(%0 [8] = Input slot 0
%1 [8] = Tanh %0
%2 [32] = View %1 at 0 + 4:0 8:1
%3 [32] = State slot 1
%4 [32] = Add %3 %2
Next %4 %3 slot 2
%6 [32] = Mul %4 %2
%7 [4] = Sum %6 along 8:1
Store %7 slot 3
)");
}

TEST(Print, ShowsLoopsWithoutViewsOrSummedProducts) {
  const auto takes_all = [](const loops::Nest&, const loops::Load&, const loops::Nest&) {
    return true;
  };
  EXPECT_EQ(loops::print(loops::make_form(memory_step(4), takes_all)), R"(before the steps:
  %0 = Input slot 0
  for i0 < 8: %1 = Tanh %0[i0]
at each step:
  %2 = State slot 1
  for i0 < 4, i1 < 8: %3 = Add %2[8 i0 + i1] %1[i1]
  Next %3[0:32] %2[0:32] slot 2
after the steps:
  for i0 < 4, i1 < 8 (reduced): %5 = Sum %3[8 i0 + i1] %1[i1]
  Store %5[0:4] slot 3
)");
}

TEST(CpuLayout, KeepsOneCopyOfAWideStateAndNoChunkOfIt) {
  constexpr int kWidth = 1 << 16;
  const cpu::Program program = cpu::lower(memory_step(kWidth / 8));
  EXPECT_LT(program.width(cpu::Scope::kStep) + program.width(cpu::Scope::kTile), kWidth * 5 / 4);
  EXPECT_LT(program.width(cpu::Scope::kChunk), 64);
}

}  // namespace
}  // namespace tenter::testing
