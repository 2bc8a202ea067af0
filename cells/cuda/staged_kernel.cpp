// The loop of any step, as row programs and products with a barrier after each.
#include <absl/strings/str_format.h>

#include <algorithm>

#include "cells/cuda/kernels/arguments.h"
#include "cells/cuda/loop_kernel.h"
#include "cells/cuda/loop_layout.h"
#include "cells/cuda/row_source.h"
#include "cells/ir/arithmetic.h"

namespace tenter::cuda {
namespace {

using absl::StrAppendFormat;
using ir::divide_up;

// Estimates from the hardware's documented rates and from the machine code.
constexpr int64_t kMultiplyAddsPerCycle = 128;
constexpr int64_t kCyclesPerRowRound = 1700;
constexpr int64_t kCyclesPerClusterBarrier = 900;
constexpr int64_t kCyclesPerClusterMember = 25;

// Sixteen warps hide the latency of shared memory, but leave each thread only 128 registers.
int threads_for(const Loop& loop) {
  const auto is_heavy = [](const RowProgram& rows) {
    return std::ranges::any_of(rows.loops,
                               [](const ColumnLoop& each) { return each.values.size() > 128; });
  };
  const bool heavy =
      is_heavy(loop.turn) || std::ranges::any_of(loop.stages, is_heavy, &Stage::rows);
  return heavy ? 256 : 512;
}

class StagedKernel final : public LoopKernel {
 public:
  StagedKernel(const Program& program, Schedule schedule, Format product, const Properties& device)
      : program_(program),
        is_grid_(schedule == Schedule::kGrid),
        product_(product),
        device_(device),
        layout_(program, schedule, product, device),
        threads_(threads_for(program.loop)) {}

  bool fits() const {
    return is_grid_ ? layout_.weight_bytes(grid_blocks()) <= device_.shared_bytes
                    : most_rows(device_.max_cluster()) > 0;
  }

  int threads() const override { return threads_; }

  std::string source() const override {
    std::string weights;
    std::string step;
    size_t view = program_.arrays.size();
    const std::vector<Stage>& stages = program_.loop.stages;
    for (size_t i = 0; i < stages.size(); ++i) {
      for (const MatrixProduct& product : stages[i].products) {
        StrAppendFormat(&weights,
                        "  const Product<Local%1$d, Local%2$d, %3$d, %4$d, %5$d> weight%6$d(team, "
                        "Global<%7$s, false>{p.views[%6$d]});\n",
                        product.operand, product.result, product.weight.width_in(),
                        product.weight.width_out(), uses_tensor_cores(product_, device_), view,
                        type_of(tensor_format(product_)));
        StrAppendFormat(&step, "    weight%d.multiply(team, step);\n", view++);
      }
      if (!stages[i].products.empty()) step += "    team.sync_products();\n";
      const bool turns = i + 1 == stages.size() && !program_.loop.turn.empty();
      StrAppendFormat(&step, "    %srun_stage%d(p, team.at(step));\n    team.sync_rows();\n",
                      turns ? "step + 1 < p.call.steps ? run_turn(p, team.at(step)) : " : "", i);
    }
    return absl::StrFormat(
        "%sTENTER_KERNEL(loop, kLoopThreads) {\n"
        "  %s team(p.call, %d);\n%s"
        "  run_enter(p, team.at(0));\n"
        "  team.sync_rows();\n"
        "  run_head(p, team.at(0));\n"
        "  team.sync_rows();\n"
        "  for (int step = 0; step < p.call.steps; ++step) {\n%s  }\n"
        "  run_leave(p, team.at(p.call.steps));\n}\n",
        stage_functions(program_, layout_), is_grid_ ? "GridTeam" : "ResidentTeam",
        layout_.row_bytes(), weights, step);
  }

  std::vector<LaunchShape> shapes() const override {
    std::vector<LaunchShape> all;
    for (int cluster = 1; cluster <= (is_grid_ ? 1 : device_.max_cluster()); cluster *= 2) {
      all.push_back({.blocks = cluster,
                     .threads = threads_,
                     .cluster = cluster,
                     .shared_bytes = device_.shared_bytes});
    }
    return all;
  }

  std::optional<LoopLaunch> launch(int64_t batch, const Capacity& capacity) const override {
    if (is_grid_) {
      // A block that waited for a multiprocessor would keep the others at the barrier for ever.
      if (capacity.at(1) < grid_blocks()) return std::nullopt;
      return LoopLaunch{.shape = {.blocks = grid_blocks(),
                                  .threads = threads_,
                                  .shared_bytes = layout_.weight_bytes(grid_blocks()),
                                  .cooperative = true},
                        .launch_rows = batch,
                        .local_bytes = batch * layout_.row_bytes(),
                        .zeroed_bytes = kCounterBytes,
                        .cycles = kNeverQuickest};
    }
    std::optional<LoopLaunch> best;
    for (const auto& [cluster, blocks] : capacity) {
      if (!can_use(cluster, blocks)) continue;
      const int64_t teams = blocks / cluster;
      const int64_t waves = divide_up(batch, teams * most_rows(cluster));
      const int64_t rows = divide_up(batch, teams * waves);
      const int64_t cycles = waves * cycles_per_step(cluster, rows);
      if (best && cycles >= best->cycles) continue;
      best = in_clusters(batch, cluster, rows);
      best->cycles = cycles;
    }
    return best;
  }

  // Which size of cluster and tile a call gets depends on its batch. Of 13 rows, tiles of 11 and of
  // 12 give products of 8, 3 and 2 rows, and of 8, 4 and 1.
  std::vector<LoopLaunch> trial_launches(int64_t batch, const Capacity& capacity) const override {
    if (is_grid_) return {*launch(batch, capacity)};
    std::vector<LoopLaunch> launches;
    for (const auto& [cluster, blocks] : capacity) {
      if (can_use(cluster, blocks)) launches.push_back(in_clusters(batch, cluster, 11));
    }
    launches.push_back(in_clusters(batch, launches.back().shape.cluster, 12));
    return launches;
  }

 private:
  int64_t most_rows(int cluster) const {
    return std::max<int64_t>(0, device_.shared_bytes - layout_.weight_bytes(cluster)) /
           layout_.row_bytes();
  }

  bool can_use(int cluster, int blocks) const {
    return blocks >= cluster && most_rows(cluster) > 0 &&
           (cluster == 1 || layout_.most_units() > 0);
  }

  int64_t grid_blocks() const {
    const int64_t units = layout_.most_units();
    return units == 0 ? device_.multiprocessors : std::min<int64_t>(units, device_.multiprocessors);
  }

  int64_t cycles_per_step(int cluster, int64_t rows) const {
    const int64_t bytes = layout_.weight_bytes(cluster);
    int64_t cycles = bytes * divide_up(rows, kTileRows) / kSharedBytesPerCycle;
    if (!uses_tensor_cores(product_, device_)) {
      cycles += bytes / bytes_of(product_) * rows / kMultiplyAddsPerCycle;
    }
    const Loop& loop = program_.loop;
    for (const Stage& stage : loop.stages) {
      if (cluster > 1 && !stage.products.empty()) {
        cycles += kCyclesPerClusterBarrier + (cluster * kCyclesPerClusterMember);
      }
      cycles +=
          divide_up(rows * loop.rows_of(stage).parallel_width(), threads_) * kCyclesPerRowRound;
    }
    return cycles;
  }

  // Each with as many of `rows` as it can hold.
  LoopLaunch in_clusters(int64_t batch, int cluster, int64_t rows) const {
    rows = std::min(rows, most_rows(cluster));
    return {{.blocks = divide_up(batch, rows) * cluster,
             .threads = threads_,
             .cluster = cluster,
             .shared_bytes = (rows * layout_.row_bytes()) + layout_.weight_bytes(cluster)},
            static_cast<int>(rows)};
  }

  const Program& program_;
  bool is_grid_;
  Format product_;
  Properties device_;
  LoopLayout layout_;
  int threads_;
};

}  // namespace

std::unique_ptr<LoopKernel> make_staged_kernel(const Program& program, Schedule schedule,
                                               Format product, const Properties& device) {
  auto kernel = std::make_unique<StagedKernel>(program, schedule, product, device);
  return kernel->fits() ? std::move(kernel) : nullptr;
}

}  // namespace tenter::cuda
