#include "tests/cuda/emulator/emulator.h"

#include <c10/util/Exception.h>

#include "tests/cuda/emulator/host_kernels.h"

namespace tenter::testing {

class Emulator::Module final : public cuda::Kernels {
 public:
  Module(Emulator& device, const std::string& source) : device_(device), kernels_(source) {}

  // Refuses what the driver would.
  void launch(const std::string& name, const cuda::LaunchShape& shape,
              std::span<const std::byte> parameter) override {
    const cuda::Properties& limits = device_.properties_;
    TORCH_CHECK(std::ssize(parameter) == kernels_.parameter_bytes_of(name) &&
                parameter.size() <= 32764);
    TORCH_CHECK(shape.threads == kernels_.threads_of(name));
    TORCH_CHECK(shape.blocks > 0 && shape.layers > 0 && shape.layers <= 65535);
    TORCH_CHECK(shape.cluster <= limits.max_cluster() && shape.blocks % shape.cluster == 0);
    TORCH_CHECK(shape.shared_bytes <= limits.shared_bytes);
    TORCH_CHECK((shape.cooperative ? shape.blocks : shape.cluster) <= capacity(name, shape));

    if (name == "loop") device_.loop_launches.push_back(shape);
    if (device_.runs_kernels) kernels_.run(name, shape, parameter.data(), device_.random_);
  }

  int capacity(const std::string& /*name*/, const cuda::LaunchShape& shape) override {
    return device_.usable_multiprocessors / shape.cluster * shape.cluster;
  }

  cuda::Fault check(absl::FunctionRef<cuda::Trial()> make_trial) override {
    return device_.checks_kernels ? make_trial()() : std::nullopt;
  }

 private:
  Emulator& device_;
  HostKernels kernels_;
};

cuda::Kernels& Emulator::load(const std::string& source) {
  std::shared_ptr<cuda::Kernels>& module = modules_[source];
  if (!module) module = std::make_shared<Module>(*this, tamper(source));
  return *module;
}

void Emulator::multiply_in_tf32(const cuda::Gemm& gemm) {
  const auto at = [](const cuda::Gemm::Operand& matrix, ptrdiff_t row, ptrdiff_t column) {
    if (matrix.column_major) std::swap(row, column);
    return to_tf32(matrix.data[(row * matrix.stride) + column]);
  };
  for (ptrdiff_t row = 0; row < gemm.rows; ++row) {
    for (ptrdiff_t column = 0; column < gemm.columns; ++column) {
      float& sum = gemm.result[(row * gemm.result_stride) + column];
      if (!gemm.accumulate) sum = 0;
      for (int k = 0; k < gemm.depth; ++k) sum += at(gemm.left, row, k) * at(gemm.right, k, column);
    }
  }
}

}  // namespace tenter::testing
