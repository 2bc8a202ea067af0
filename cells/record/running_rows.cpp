#include "cells/record/running_rows.h"

#include <ATen/ops/ones.h>
#include <tenter/running_rows.h>

#include <utility>

namespace tenter {
namespace {

thread_local const std::function<at::Tensor()>* current_rows = nullptr;

}  // namespace

at::Tensor running_rows() {
  return current_rows == nullptr ? at::ones({}, at::kBool) : (*current_rows)();
}

record::RunningRows::RunningRows(std::function<at::Tensor()> rows)
    : rows_(std::move(rows)), outer_(std::exchange(current_rows, &rows_)) {}

bool record::RunningRows::is_set() { return current_rows != nullptr; }

record::RunningRows::~RunningRows() { current_rows = outer_; }

}  // namespace tenter
