#include "cells/layers/packed.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <numeric>

#include "cells/layers/checks.h"

namespace tenter::detail {
namespace {

std::vector<int64_t> checked_batch_sizes(const at::Tensor& data, const at::Tensor& batch_sizes) {
  const at::Tensor dense = batch_sizes.to(at::kCPU, at::kLong).contiguous();
  std::vector sizes(dense.const_data_ptr<int64_t>(),
                    dense.const_data_ptr<int64_t>() + dense.numel());
  TORCH_CHECK_VALUE(
      data.dim() == 2 && batch_sizes.dim() == 1 && !sizes.empty() && sizes.back() > 0 &&
          std::ranges::is_sorted(sizes, std::greater()) &&
          std::reduce(sizes.begin(), sizes.end()) == data.size(0),
      "tenter: expected packed data of shape [sum of the batch sizes, features], with sizes that "
      "never rise, but got ",
      data.sizes(), ". Build it with pack_padded_sequence.");
  return sizes;
}

// Neighbouring rows that run together.
struct Group {
  int64_t first_row = 0;
  std::vector<int64_t> lengths;
  int64_t real_steps = 0;
};

std::vector<Group> group_rows(const std::vector<int64_t>& batch_sizes, bool one_batch) {
  std::vector<Group> groups(1);
  int64_t length = std::ssize(batch_sizes);
  for (int64_t row = 0; row < batch_sizes[0]; ++row) {
    while (batch_sizes[length - 1] <= row) --length;
    const Group& open = groups.back();
    if (row > 0 && !one_batch &&
        open.lengths[0] * (std::ssize(open.lengths) + 1) > 2 * (open.real_steps + length)) {
      groups.push_back({.first_row = row});
    }
    groups.back().lengths.push_back(length);
    groups.back().real_steps += length;
  }
  return groups;
}

// Where each of a group's real steps lies in the packed data, and in its padded batch.
std::pair<at::Tensor, at::Tensor> places_of(const Group& group,
                                            const std::vector<int64_t>& batch_sizes) {
  const int64_t rows = std::ssize(group.lengths);
  std::vector<int64_t> packed;
  std::vector<int64_t> padded;
  for (int64_t step = 0, start = 0; step < group.lengths[0]; start += batch_sizes[step++]) {
    for (int64_t row = 0; row < rows && step < group.lengths[row]; ++row) {
      packed.push_back(start + group.first_row + row);
      padded.push_back((step * rows) + row);
    }
  }
  return {at::tensor(packed), at::tensor(padded)};
}

}  // namespace

// pad_packed_sequence copies each length's rows apart, which makes its backward quadratic.
RecurrentImpl::Result run_packed_data(const at::Tensor& data, const at::Tensor& batch_sizes,
                                      const State& state, bool one_batch, PaddedRun run) {
  const std::vector<int64_t> sizes = checked_batch_sizes(data, batch_sizes);
  for (const at::Tensor& tensor : state) check_rows_of_state(tensor, sizes[0]);
  const std::vector<Group> groups = group_rows(sizes, one_batch);
  at::Tensor output;
  std::vector<std::vector<at::Tensor>> last;
  for (const Group& group : groups) {
    const int64_t steps = group.lengths[0];
    const int64_t rows = std::ssize(group.lengths);
    auto [packed, padded] = places_of(group, sizes);
    packed = packed.to(data.device(), /*non_blocking=*/true);
    padded = padded.to(data.device(), /*non_blocking=*/true);
    State first = state;
    for_each_tensor(first, [&](at::Tensor& all) { all = all.narrow(1, group.first_row, rows); });

    const at::Tensor x =
        data.new_zeros({steps * rows, data.size(1)})
            .index_copy_(0, padded, groups.size() == 1 ? data : data.index_select(0, packed));
    const auto [y, own_last] = run(x.unflatten(0, {steps, rows}), first, at::tensor(group.lengths));
    const at::Tensor real = y.flatten(0, 1).index_select(0, padded);
    if (groups.size() == 1) return {real, own_last};
    if (!output.defined()) output = y.new_empty({data.size(0), y.size(2)});
    output.index_copy_(0, packed, real);
    last.resize(own_last.size());
    for (size_t i = 0; i < last.size(); ++i) last[i].push_back(own_last[i]);
  }
  std::vector<at::Tensor> joined;
  joined.reserve(last.size());
  for (const std::vector<at::Tensor>& parts : last) joined.push_back(at::cat(parts, 1));
  return {output, State(std::move(joined))};
}

void check_rows_of_state(const at::Tensor& tensor, int64_t rows) {
  TORCH_CHECK_VALUE(tensor.defined() && tensor.dim() == 3 && tensor.size(1) == rows,
                    "tenter: expected a state of shape [layers * directions, ", rows,
                    ", width], but got ", shape_of(tensor), ".");
}

}  // namespace tenter::detail
