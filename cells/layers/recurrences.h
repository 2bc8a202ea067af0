// A cell or a function as the runtime takes it. Both stop a recording at the first hooked module,
// before its hook runs.
#pragma once

#include <tenter/cell.h>
#include <tenter/export.h>

#include "cells/record/recurrence.h"

namespace tenter::detail {

class TENTER_API CellRecurrence final : public record::Recurrence {
 public:
  CellRecurrence(Cell& cell, Tensors constants) : cell_(cell), constants_(std::move(constants)) {}

  Scanned step(const Tensors& state, const Tensors& x) override;
  std::string name() const override { return cell_.name(); }
  const std::type_info* author() const override;
  std::optional<record::Obstacle> obstacle() const override;
  void watch(absl::FunctionRef<void()> record,
             absl::FunctionRef<void(record::Obstacle)> stop) override;

 private:
  Cell& cell_;
  Tensors constants_;
};

class TENTER_API FunctionRecurrence final : public record::Recurrence {
 public:
  explicit FunctionRecurrence(const ScanStep& step);

  Scanned step(const Tensors& state, const Tensors& x) override;
  std::string name() const override { return "scan()"; }
  const std::type_info* author() const override { return &step_.target_type(); }
  void watch(absl::FunctionRef<void()> record,
             absl::FunctionRef<void(record::Obstacle)> stop) override;

 private:
  const ScanStep& step_;
};

}  // namespace tenter::detail
