// How a team of blocks shares out the hidden units, and where it keeps their weights and operands.
#pragma once

#include <optional>
#include <vector>

#include "cells/cuda/device.h"
#include "cells/cuda/register_loop.h"
#include "cells/cuda/variant.h"

namespace tenter::cuda {

// The words are those of kernels/unit_teams.h, kernels/unit_product.h and kernels/grid_product.h.
struct UnitLayout {
  // How the grid shares out a product.
  struct Cut {
    int blocks = 1;
    int depth_warps = 1;
    int column_warps = 1;
    int row_warps = 1;
    int slices = 0;
    int column_tiles = 0;
    int ahead = 1;
    int first_letter = 0;
  };

  // Of one exchange.
  struct Operand {
    Format format;
    int group_bytes;
    int offset = 0;  // Within a row.
    int slices = 0;
    // Only of a product.
    int pairs = 0;
    int held_pairs = 0;
    int64_t weight_offset = 0;
    Cut cut;
    int mail_bytes = 0;
  };

  int blocks = 1;
  int groups = 1;
  int row_warps = 1;
  int tiles = 1;
  std::vector<Operand> operands;
  int row_bytes = 0;
  int mail_bytes = 0;
  int64_t shared_bytes = 0;

  int warps() const { return groups * row_warps; }
  int rows() const;
};

// These two do not depend on the batch. They give nothing if the device is too small.
std::optional<UnitLayout> resident_layout(const ThreadProgram& thread, Format product,
                                          const Properties& device);
std::optional<UnitLayout> grid_layout(const ThreadProgram& thread, Format product,
                                      const Properties& device);

// Estimates for a step of one team, with so many of its rows in use.
int64_t resident_cycles(const UnitLayout& layout, const ThreadProgram& thread, Format product,
                        const Properties& device, int64_t rows);
int64_t grid_cycles(const UnitLayout& layout, const ThreadProgram& thread, Format product,
                    const Properties& device, int64_t rows);

// What the two layouts share.

// A multiprocessor has four schedulers, each with a tensor core and its own registers.
inline constexpr int kSchedulers = 4;
inline constexpr int kPairRegisters = 8;
inline constexpr int kPairBytes = 1024;  // Of a warp.
inline constexpr int64_t kCyclesPerMma = 6;

// What the step leaves to its products. Negative if it would spill.
int registers_left(const UnitLayout& layout, const ThreadProgram& thread, Format product);
// Without its place in a row.
UnitLayout::Operand operand_of(const Exchange& exchange, const UnitLayout& layout, Format product);
// For all of a step but its products and barriers.
int64_t gate_cycles(const UnitLayout& layout, const ThreadProgram& thread);

}  // namespace tenter::cuda
