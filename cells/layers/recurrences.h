// A cell or a function as the runtime takes it. Both record traced hooks, and stop a recording at
// the first module that has another hook, before that runs.
#pragma once

#include <tenter/cell.h>
#include <tenter/export.h>

#include "cells/record/recurrence.h"

namespace tenter::detail {

// A stream's calls reach no observer.
enum class Observers : uint8_t { kShown, kHidden };

class TENTER_API CellRecurrence final : public record::Recurrence {
 public:
  CellRecurrence(Cell& cell, Tensors constants, Observers observers = Observers::kShown)
      : cell_(cell), constants_(std::move(constants)), observers_(observers) {}

  Scanned step(const Tensors& state, const Tensors& x) override;
  std::string name() const override { return cell_.name(); }
  const std::type_info* author() const override;
  std::optional<record::FixedStep> fixed_step() const override;
  std::optional<record::Obstacle> obstacle() const override;
  void watch(absl::FunctionRef<void()> record,
             absl::FunctionRef<void(record::Obstacle)> stop) override;

 private:
  Cell& cell_;
  Tensors constants_;
  Observers observers_;
};

class TENTER_API FunctionRecurrence final : public record::Recurrence {
 public:
  explicit FunctionRecurrence(const ScanStep& step, Observers observers = Observers::kShown);

  Scanned step(const Tensors& state, const Tensors& x) override;
  std::string name() const override { return "scan()"; }
  const std::type_info* author() const override { return &step_.target_type(); }
  void watch(absl::FunctionRef<void()> record,
             absl::FunctionRef<void(record::Obstacle)> stop) override;

 private:
  const ScanStep& step_;
  Observers observers_;
};

}  // namespace tenter::detail
