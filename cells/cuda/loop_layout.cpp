#include "cells/cuda/loop_layout.h"

#include <algorithm>

#include "cells/cuda/kernels/arguments.h"
#include "cells/ir/arithmetic.h"

namespace tenter::cuda {
namespace {

using ir::divide_up;
using ir::round_up;
using Role = LocalValue::Role;

// A part of a product's depth costs every reader one more load, so there are few and long ones.
constexpr int64_t kMaxParts = 4;
constexpr int64_t kMinSlicesPerPart = 4;
// Enough for half the warps of the largest cluster.
constexpr int64_t kResidentUnits = 64;

}  // namespace

LoopLayout::LoopLayout(const Program& program, Schedule schedule, Format product,
                       const Properties& device)
    : schedule_(schedule), product_(product), device_(device) {
  const bool per_step = schedule == Schedule::kPerStep;
  for (const LocalValue& value : program.locals) {
    LocalLayout local{.format = real_format(product), .stride = value.width};
    if (value.role == Role::kState) {
      // A step reads its own and writes the next one's. The turn also writes the one after that.
      local.copies = program.loop.turn.empty() ? 2 : 3;
    } else if (value.role == Role::kStored) {
      local.copies =
          1;  // The head stores none, so a barrier parts its readers from its next write.
    } else if (per_step) {
      local.format = tensor_format(product);
    } else if (value.role == Role::kOperand) {
      local.format = product;
    } else if (schedule == Schedule::kResident) {
      // A quick block delivers the next step's while a slow one reads this one's.
      local.copies = 2;
    }
    locals_.push_back(local);
  }
  for (const Stage& stage : program.loop.stages) {
    if (per_step) continue;
    for (const MatrixProduct& each : stage.products) split(program, each);
  }
  for (LocalLayout& local : locals_) {
    local.offset = row_bytes_;
    row_bytes_ += round_up(
        int64_t{local.stride} * local.copies * local.parts * bytes_of(local.format), kSliceBytes);
  }
  // Two rows' slices, which a quarter of a warp loads at once, then fall in different banks.
  row_bytes_ |= kSliceBytes;
}

void LoopLayout::split(const Program& program, const MatrixProduct& product) {
  const int64_t slice_depth = kSliceBytes / bytes_of(product_);
  const int64_t slices = divide_up(program.locals[product.operand].width, slice_depth);
  const int64_t tiles = divide_up(program.locals[product.result].width, kTileColumns);
  const int64_t wanted =
      schedule_ == Schedule::kGrid ? int64_t{2} * device_.multiprocessors : kResidentUnits;
  const int64_t parts =
      std::clamp<int64_t>(std::min(wanted / tiles, slices / kMinSlicesPerPart), 1, kMaxParts);
  const int64_t part_slices = divide_up(slices, parts);
  locals_[product.operand].stride = static_cast<int>(parts * part_slices * slice_depth);
  locals_[product.result].parts = static_cast<int>(parts);
  weights_.push_back({tiles * parts, part_slices * kTileColumns * kSliceBytes});
}

int64_t LoopLayout::weight_bytes(int64_t team) const {
  int64_t bytes = 0;
  for (const Units& units : weights_) bytes += divide_up(units.count, team) * units.bytes;
  return bytes;
}

int64_t LoopLayout::most_units() const {
  return weights_.empty() ? 0 : std::ranges::max(weights_, {}, &Units::count).count;
}

}  // namespace tenter::cuda
