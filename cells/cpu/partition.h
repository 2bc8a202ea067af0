// Cuts each row into parts that never meet, such as its heads or channels. They all run one
// program, on their own columns of the slots, so threads can share even a batch of one row.
#pragma once

#include <set>
#include <vector>

#include "cells/loops/form.h"

namespace tenter::cpu {

struct Partition {
  struct Columns {
    int slot;
    int width;
  };

  int parts = 1;
  std::vector<Columns> divided;  // Each part has so many of the slot's columns.
  std::vector<Columns> summed;   // Each part stores a term of every column.
  std::set<int> whole;           // The slots of which each part reads or sums all columns.
};

// Makes `form` that of one part. There are as many as divide it, up to `most`.
Partition cut_into_parts(loops::Form& form, int most);

}  // namespace tenter::cpu
