// How a team of blocks shares out the hidden units, and where it keeps their weights and operands.
#pragma once

#include <optional>
#include <vector>

#include "cells/cuda/device.h"
#include "cells/cuda/register_loop.h"
#include "cells/cuda/variant.h"

namespace tenter::cuda {

// The words are those of kernels/unit_teams.h and kernels/unit_product.h.
struct UnitLayout {
  // Of one exchange.
  struct Operand {
    Format format;
    int group_bytes;
    int offset;  // Within a row.
    int slices;
    int chunk_slices;
    // Only of a product.
    int pairs = 0;
    int held_pairs = 0;
    int64_t weight_offset = 0;
  };

  int blocks = 1;
  int groups = 1;
  int row_warps = 1;
  int tiles = 1;
  std::vector<Operand> operands;
  int row_bytes = 0;
  int stage_bytes = 0;
  int64_t shared_bytes = 0;

  int warps() const { return groups * row_warps; }
  int rows() const;
};

// These two do not depend on the batch. They give nothing if the device is too small.
std::optional<UnitLayout> resident_layout(const ThreadProgram& thread, Format product,
                                          const Properties& device);
std::optional<UnitLayout> grid_layout(const ThreadProgram& thread, Format product,
                                      const Properties& device);

// An estimate for one team, with so many of its rows in use.
int64_t cycles_per_step(const UnitLayout& layout, const ThreadProgram& thread, Format product,
                        const Properties& device, int64_t rows);

}  // namespace tenter::cuda
