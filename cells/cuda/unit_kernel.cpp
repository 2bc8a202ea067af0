// The loop of a step in which a thread owns a hidden unit, with all its gates.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <utility>

#include "cells/cuda/kernels/arguments.h"
#include "cells/cuda/loop_kernel.h"
#include "cells/cuda/row_source.h"
#include "cells/cuda/thread_source.h"
#include "cells/cuda/unit_layout.h"
#include "cells/ir/arithmetic.h"

namespace tenter::cuda {
namespace {

using absl::StrAppend;
using absl::StrAppendFormat;
using absl::StrCat;
using absl::StrFormat;
using ir::divide_up;

std::string for_each_tile(absl::string_view statement) {
  return StrCat("    TENTER_UNROLL\n    for (int tile = 0; tile < Shape::kTiles; ++tile) ",
                statement, ";\n");
}

std::string access(int section, absl::string_view more) {
  return for_each_tile(StrCat("own[tile].access", section, "(p, 0, ", more, ")"));
}

class UnitKernel final : public LoopKernel {
 public:
  UnitKernel(const Program& program, UnitLayout layout, bool is_grid, Format product,
             const Properties& device)
      : program_(program),
        thread_(program.registers->threads[0]),
        layout_(std::move(layout)),
        is_grid_(is_grid),
        product_(product),
        device_(device) {}

  int threads() const override { return layout_.warps() * kWarpSize; }

  std::string source() const override {
    std::string step;
    for (int section = 0; section <= thread_.barriers; ++section) step += section_source(section);
    return StrFormat(
        "%s%s\nTENTER_KERNEL(loop, kLoopThreads) {\n"
        "  Team team(p.call);\n%s"
        "  Thread own[Shape::kTiles]{};\n%s"
        "  team.start();\n"
        "  const auto run_steps = [&](auto rows) {\n"
        "  TENTER_NO_UNROLL\n"
        "  for (int step = 0, left = p.call.steps; left > 0; ++step, left = pinned(left - 1)) "
        "{\n%s    team.next_step();\n  }\n  "
        "};\n%s%s"
        "  team.finish();\n}\n",
        thread_struct("Thread", thread_, program_, /*ahead=*/1), types(), weights(),
        for_each_tile("own[tile].enter(p, team.owner(tile))") +
            (is_grid_ ? "" : "  own[0].prefetcher.start();\n"),
        step, run_steps(),
        access(thread_.barriers, "false") + for_each_tile("own[tile].leave(p, team.owner(tile))"));
  }

  std::vector<LaunchShape> shapes() const override { return {shape_for(1)}; }

  std::optional<LoopLaunch> launch(int64_t batch, const Capacity& capacity) const override {
    // Blocks that shared a multiprocessor would only take turns.
    const int64_t teams =
        std::min(capacity.begin()->second, device_.multiprocessors) / layout_.blocks;
    if (teams == 0) return std::nullopt;
    const int64_t waves = divide_up(batch, teams * layout_.rows());
    // A part of a tile takes the grid as long as a whole one.
    const int64_t rows = ir::round_up(divide_up(batch, teams * waves), is_grid_ ? kTileRows : 1);
    LoopLaunch launch = in_teams_of(rows, is_grid_ ? std::min(batch, teams * rows) : batch);
    launch.cycles = waves * (is_grid_ ? grid_cycles : resident_cycles)(layout_, thread_, product_,
                                                                       device_, rows);
    return launch;
  }

  // Of 13 rows, these give teams of 4, 2 and 1, and in the grid a team with several tiles of rows.
  std::vector<LoopLaunch> trial_launches(int64_t batch, const Capacity& capacity) const override {
    if (is_grid_) return {in_teams_of(layout_.rows(), layout_.rows()), *launch(batch, capacity)};
    return {in_teams_of(kGroupRows, batch), in_teams_of(2, batch)};
  }

 private:
  LaunchShape shape_for(int64_t teams) const {
    return {.blocks = teams * layout_.blocks,
            .threads = threads(),
            .cluster = is_grid_ ? 1 : layout_.blocks,
            .shared_bytes = layout_.shared_bytes,
            .cooperative = is_grid_};
  }

  LoopLaunch in_teams_of(int64_t rows, int64_t batch) const {
    const int64_t teams = divide_up(batch, rows);
    LoopLaunch launch{shape_for(teams), static_cast<int>(rows)};
    if (is_grid_) {
      launch.launch_rows = teams * rows;
      launch.zeroed_bytes =
          teams * (kCounterBytes + (int64_t{2} * layout_.rows() * layout_.row_bytes) +
                   (int64_t{layout_.blocks} * layout_.mail_bytes));
    }
    return launch;
  }

  // Without tensor cores each row costs time, so one and two rows have loops of their own.
  std::string run_steps() const {
    const bool counts_rows = !is_grid_ && !uses_tensor_cores(product_, device_);
    return StrCat(counts_rows ? "  team.rows() == 1 ? run_steps(RowCount<1>()) :\n"
                                "  team.rows() == 2 ? run_steps(RowCount<2>()) :\n"
                              : "",
                  "  run_steps(RowCount<kGroupRows>());\n");
  }

  std::string types() const {
    const char* resident = layout_.blocks == 1 ? "BlockTeam" : "ClusterTeam";
    std::string text = StrFormat(
        "\nstruct Shape {\n"
        "  static constexpr int kUnits = %d, kBlocks = %d, kGroups = %d, kRowWarps = %d;\n"
        "  static constexpr int kTiles = %d, kRowBytes = %d, kBarriers = %d, kMailBytes = %d;\n"
        "};\nusing Team = %s<Shape>;\n",
        thread_.threads, layout_.blocks, layout_.groups, layout_.row_warps, layout_.tiles,
        layout_.row_bytes, thread_.barriers, layout_.mail_bytes,
        is_grid_ ? "GridUnitTeam" : resident);
    for (size_t i = 0; i < layout_.operands.size(); ++i) {
      const UnitLayout::Operand& operand = layout_.operands[i];
      StrAppendFormat(&text, "using Operand%d = Operand<%s, %d, %d, %d>;\n", i,
                      type_of(operand.format), thread_.exchanges[i].operands.size(), operand.offset,
                      operand.slices);
    }
    return text;
  }

  std::string resident_product(size_t i) const {
    const UnitLayout::Operand& operand = layout_.operands[i];
    return StrFormat("  const UnitProduct<Team, Operand%d, %d, %d, %d, %d>", i,
                     thread_.exchanges[i].results, operand.held_pairs, operand.weight_offset,
                     uses_tensor_cores(product_, device_));
  }

  std::string grid_product(size_t i) const {
    const UnitLayout::Operand& operand = layout_.operands[i];
    const UnitLayout::Cut& cut = operand.cut;
    return StrFormat(
        "  using Cut%1$d = Cut<%2$d, %3$d, %4$d, %5$d, %6$d, %7$d, %8$d, %9$d, %10$d>;\n"
        "  const GridProduct<Team, Operand%1$d, %11$d, Cut%1$d, %12$s>",
        i, cut.blocks, cut.depth_warps, cut.column_warps, cut.row_warps, cut.slices, cut.ahead,
        operand.held_pairs, operand.weight_offset, cut.first_letter, thread_.exchanges[i].results,
        uses_tensor_cores(product_, device_) ? "TensorCoreTiles" : "MultiplyAddTiles");
  }

  std::string weights() const {
    std::string text;
    for (size_t i = 0; i < layout_.operands.size(); ++i) {
      const Exchange& exchange = thread_.exchanges[i];
      if (exchange.op != ir::Op::kProduct) continue;
      StrAppendFormat(&text, "%s weight%d(Global<%s, false>{p.views[%d]});\n",
                      is_grid_ ? grid_product(i) : resident_product(i), i,
                      type_of(tensor_format(product_)), program_.arrays.size() + exchange.product);
    }
    return text;
  }

  // Stores and loads come between the sends and the wait, where the thread would be idle. Those of
  // the last section wait for the next step's first sends, which a fence would hold up behind them.
  std::string section_source(int section) const {
    std::string sends;
    std::string results;
    int group_bytes = 0;
    bool has_product = false;
    for (size_t i = 0; i < layout_.operands.size(); ++i) {
      const Exchange& exchange = thread_.exchanges[i];
      if (exchange.barrier != section) continue;
      const bool is_maximum = exchange.op == ir::Op::kMax;
      group_bytes += layout_.operands[i].group_bytes;
      sends +=
          for_each_tile(StrFormat("team.send<Operand%1$d, %2$d>(tile, own[tile].operand%1$d, %3$s)",
                                  i, section, is_maximum ? "-infinity()" : "0"));
      if (exchange.op == ir::Op::kProduct) {
        if (is_grid_ && std::exchange(has_product, true)) results += "    sync_block();\n";
        StrAppendFormat(&results, "    const auto results%1$d = weight%1$d.multiply(team, rows);\n",
                        i);
        results += for_each_tile(StrFormat("own[tile].result%1$d = results%1$d.items[tile]", i));
      } else {
        results += for_each_tile(StrFormat(
            "own[tile].result%1$d = {{row_total<Operand%1$d, %2$d>(team, tile)}}", i, is_maximum));
      }
    }
    std::string text = for_each_tile(StrCat("own[tile].compute", section, "(0)")) + sends;
    if (section == thread_.barriers) return text;
    StrAppend(&text, "    team.arrive<", section, ", ", group_bytes, ">();\n");
    if (section == 0) {
      StrAppend(&text, "    if (step > 0) {\n", access(thread_.barriers, "true"), "    }\n");
    }
    text += access(section, "left > 1");
    if (section == 0 && !is_grid_) {
      text += "    if (left > kPrefetchedSteps) own[0].prefetcher.ask();\n";
    }
    return StrCat(text, "    team.wait<", section, ">(step);\n", results);
  }

  const Program& program_;
  const ThreadProgram& thread_;
  UnitLayout layout_;
  bool is_grid_;
  Format product_;
  Properties device_;
};

}  // namespace

std::unique_ptr<LoopKernel> make_unit_kernel(const Program& program, Schedule schedule,
                                             Format product, const Properties& device) {
  const bool is_grid = schedule == Schedule::kGrid;
  std::optional<UnitLayout> layout =
      (is_grid ? grid_layout : resident_layout)(program.registers->threads[0], product, device);
  if (!layout) return nullptr;
  return std::make_unique<UnitKernel>(program, *std::move(layout), is_grid, product, device);
}

}  // namespace tenter::cuda
