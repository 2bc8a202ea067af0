// The ways to run a recurrence without a weight product, on any device.
#pragma once

#include "bench/contest.h"
#include "tests/cuda/benchmark_scans.h"

namespace tenter::bench {

using MakeScan = testing::BenchmarkScan (*)(const testing::ScanShape&, const at::TensorOptions&);
using ScanWay = at::Tensor (*)(const testing::BenchmarkScan&);

at::Tensor output_of_scan(const testing::BenchmarkScan& model);
at::Tensor output_of_loop(const testing::BenchmarkScan& model);

// In training, the inputs get gradients too.
std::function<Run()> scanned(ScanWay output_of, MakeScan make, const testing::ScanShape& shape,
                             bool train, const at::TensorOptions& options = {});

}  // namespace tenter::bench
