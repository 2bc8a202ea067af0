// The loop of a step in which a thread owns a hidden unit, with all its gates.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>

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

std::string for_each_tile(std::string_view statement) {
  return StrCat("    TENTER_UNROLL\n    for (int tile = 0; tile < Shape::kTiles; ++tile) ",
                statement, ";\n");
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
        "  for (int step = 0; step < p.call.steps; ++step) {\n%s    team.next_step();\n  }\n  "
        "};\n%s%s"
        "  team.finish();\n}\n",
        thread_struct("Thread", thread_, program_, /*ahead=*/1), types(), weights(),
        for_each_tile("own[tile].enter(p, team.owner(tile))"), step, run_steps(),
        for_each_tile("own[tile].leave(p, team.owner(tile))"));
  }

  std::vector<LaunchShape> shapes() const override { return {shape_for(1)}; }

  std::optional<LoopLaunch> launch(int64_t batch, const Capacity& capacity) const override {
    // Blocks that shared a multiprocessor would only take turns.
    const int64_t teams =
        std::min(capacity.begin()->second, device_.multiprocessors) / layout_.blocks;
    if (teams == 0) return std::nullopt;
    const int64_t waves = divide_up(batch, teams * layout_.rows());
    if (is_grid_) {
      const int64_t used = divide_up(batch, waves * layout_.rows());
      return LoopLaunch{.shape = shape_for(used),
                        .tile_rows = layout_.rows(),
                        .launch_rows = used * layout_.rows(),
                        .zeroed_bytes = used * (kCounterBytes +
                                                (int64_t{2} * layout_.rows() * layout_.row_bytes))};
    }
    const int64_t rows = divide_up(batch, teams * waves);
    LoopLaunch launch = in_teams_of(rows, batch);
    launch.cycles = waves * cycles_per_step(layout_, thread_, product_, device_, rows);
    return launch;
  }

  // Of 13 rows, these give teams of 4, 2 and 1.
  std::vector<LoopLaunch> trial_launches(int64_t batch, const Capacity& capacity) const override {
    if (is_grid_) return {*launch(batch, capacity)};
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
    return {shape_for(divide_up(batch, rows)), static_cast<int>(rows)};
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
        "  static constexpr int kTiles = %d, kRowBytes = %d, kBarriers = %d, kStageBytes = %d;\n"
        "};\nusing Team = %s<Shape>;\n",
        thread_.threads, layout_.blocks, layout_.groups, layout_.row_warps, layout_.tiles,
        layout_.row_bytes, thread_.barriers, layout_.stage_bytes,
        is_grid_ ? "GridUnitTeam" : resident);
    for (size_t i = 0; i < layout_.operands.size(); ++i) {
      const UnitLayout::Operand& operand = layout_.operands[i];
      StrAppendFormat(&text, "using Operand%d = Operand<%s, %d, %d, %d, %d>;\n", i,
                      type_of(operand.format), thread_.exchanges[i].operands.size(), operand.offset,
                      operand.slices, operand.chunk_slices);
    }
    return text;
  }

  std::string weights() const {
    std::string text;
    for (size_t i = 0; i < layout_.operands.size(); ++i) {
      const Exchange& exchange = thread_.exchanges[i];
      if (exchange.op != ir::Op::kProduct) continue;
      StrAppendFormat(&text,
                      "  const UnitProduct<Team, Operand%1$d, %2$d, %3$d, %4$d, %5$d> "
                      "weight%1$d(Global<%6$s, false>{p.views[%7$d]});\n",
                      i, exchange.results, layout_.operands[i].held_pairs,
                      layout_.operands[i].weight_offset, uses_tensor_cores(product_, device_),
                      type_of(tensor_format(product_)), program_.arrays.size() + exchange.product);
    }
    return text;
  }

  // Stores and loads come between the sends and the wait, where the thread would be idle.
  std::string section_source(int section) const {
    std::string sends;
    std::string results;
    int group_bytes = 0;
    for (size_t i = 0; i < layout_.operands.size(); ++i) {
      const Exchange& exchange = thread_.exchanges[i];
      if (exchange.barrier != section) continue;
      const bool is_maximum = exchange.op == ir::Op::kMax;
      group_bytes += layout_.operands[i].group_bytes;
      sends +=
          for_each_tile(StrFormat("team.send<Operand%1$d, %2$d>(tile, own[tile].operand%1$d, %3$s)",
                                  i, section, is_maximum ? "-infinity()" : "0"));
      if (exchange.op == ir::Op::kProduct) {
        StrAppendFormat(&results, "    const auto results%1$d = weight%1$d.multiply(team, rows);\n",
                        i);
        results += for_each_tile(StrFormat("own[tile].result%1$d = results%1$d.items[tile]", i));
      } else {
        results += for_each_tile(StrFormat(
            "own[tile].result%1$d = {{row_total<Operand%1$d, %2$d>(team, tile)}}", i, is_maximum));
      }
    }
    std::string text = for_each_tile(StrCat("own[tile].compute", section, "(0)")) + sends;
    const std::string access =
        for_each_tile(StrCat("own[tile].access", section, "(p, 0, step + 1 < p.call.steps)"));
    if (section == thread_.barriers) return text + access;
    StrAppend(&text, "    team.arrive<", section, ", ", group_bytes, ">();\n", access);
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
