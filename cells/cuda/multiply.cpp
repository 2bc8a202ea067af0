#include "cells/cuda/multiply.h"

#include <ATen/autocast_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/mm.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <limits>

#include "cells/loops/plain_tensors.h"

namespace tenter::cuda {
namespace {

// Row-major for axis 1, and column-major for axis 0.
bool is_dense_along(const at::Tensor& matrix, int axis) {
  return (matrix.stride(axis) == 1 || matrix.size(axis) == 1) &&
         (matrix.stride(1 - axis) >= matrix.size(axis) || matrix.size(1 - axis) == 1);
}

// cuBLAS wants a stride of at least a line along the dense axis, also where there is only one.
int line_stride(const at::Tensor& matrix, int axis) {
  return static_cast<int>(std::max(matrix.stride(1 - axis), matrix.size(axis)));
}

bool fits_cublas(const at::Tensor& matrix) {
  return matrix.numel() > 0 && std::max({matrix.size(0), matrix.size(1), matrix.stride(0),
                                         matrix.stride(1)}) <= std::numeric_limits<int>::max();
}

// A result whose columns are dense is computed as its transpose.
void multiply_in_tf32(Device& device, const at::Tensor& result, at::Tensor left, at::Tensor right,
                      bool accumulate) {
  const int axis = is_dense_along(result, 1) ? 1 : 0;
  if (axis == 0) std::swap(left, right);
  const auto operand = [&](at::Tensor& matrix) {
    if (!is_dense_along(matrix, 0) && !is_dense_along(matrix, 1)) matrix = matrix.contiguous();
    const int dense = is_dense_along(matrix, axis) ? axis : 1 - axis;
    return Gemm::Operand{matrix.const_data_ptr<float>(), line_stride(matrix, dense), dense != axis};
  };
  device.multiply_in_tf32({.rows = static_cast<int>(result.size(1 - axis)),
                           .columns = static_cast<int>(result.size(axis)),
                           .depth = static_cast<int>(left.size(axis)),
                           .left = operand(left),
                           .right = operand(right),
                           .result = result.mutable_data_ptr<float>(),
                           .result_stride = line_stride(result, axis),
                           .accumulate = accumulate});
}

// Stepwise calls rely on it too, so it has a check of its own: each order of axes, on small whole
// numbers, which TF32 multiplies exactly.
std::optional<bool> check_tf32(Device& device, at::Device where) try {
  const auto matrix = [](int64_t rows, int64_t columns, bool column_major) {
    const at::Tensor values = at::arange(rows * columns, at::kFloat).remainder(11);
    return column_major ? values.view({columns, rows}).t() : values.view({rows, columns});
  };
  for (const unsigned form : {0U, 1U, 2U, 3U}) {
    const at::Tensor left = matrix(8, 24, (form & 1U) != 0);
    const at::Tensor right = matrix(24, 16, (form & 2U) != 0);
    const bool accumulate = form > 1;
    const at::Tensor result = matrix(8, 16, false).to(where);
    const at::Tensor expected = left.mm(right).add(matrix(8, 16, false), accumulate ? 1 : 0);
    multiply_in_tf32(device, result, left.to(where), right.to(where), accumulate);
    if (!result.cpu().equal(expected)) throw Unavailable("a test product came out wrong");
  }
  return true;
} catch (const UnavailableNow&) {
  return std::nullopt;
} catch (const Unavailable& error) {
  TORCH_WARN("tenter: recurrent layers on ", where,
             " call cuBLAS in full float32, which is slower than TF32: ", error.what(),
             ". Please report this message to tenter.");
  return false;
}

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct ProductWithSetting : torch::autograd::Function<ProductWithSetting> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& left,
                            const at::Tensor& right, at::Float32Op op) {
    TORCH_CHECK(left.size(1) == right.size(0) && left.options().type_equal(right.options()) &&
                    left.device() == right.device(),
                "tenter: cannot multiply ", left.toString(), left.sizes(), " on ", left.device(),
                " by ", right.toString(), right.sizes(), " on ", right.device(), ".");
    context->save_for_backward({left, right});
    context->saved_data["op"] = static_cast<int64_t>(op);
    const RawAccess raw(left.device());
    at::Tensor result = left.new_empty({left.size(0), right.size(1)});
    try {
      multiply(find_target(left.device(), at::kFloat, op), result, left, right);
    } catch (const Unavailable&) {  // Stepwise is the last resort, so it has to do without.
      multiply({}, result, left, right);
    }
    return result;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const auto op = static_cast<at::Float32Op>(context->saved_data["op"].toInt());
    const at::Tensor& g = gradients[0];
    return {context->needs_input_grad(0) ? mm_with_setting_of(op, g, saved[1].t()) : at::Tensor(),
            context->needs_input_grad(1) ? mm_with_setting_of(op, saved[0].t(), g) : at::Tensor(),
            {}};
  }
};

}  // namespace

void multiply(const Target& target, const at::Tensor& result, const at::Tensor& left,
              const at::Tensor& right, bool accumulate) {
  std::optional<at::NoTF32Guard> full_precision;
  if (target.product != Format::kTf32) {
    full_precision.emplace();
  } else if (!allows_tf32(at::Float32Op::MATMUL) && fits_cublas(result) && fits_cublas(left) &&
             fits_cublas(right) && (is_dense_along(result, 0) || is_dense_along(result, 1)) &&
             target.device->tf32_works([&] { return check_tf32(*target.device, left.device()); })) {
    return multiply_in_tf32(*target.device, result, left, right, accumulate);
  }
  at::Tensor out = result;
  if (!accumulate) {
    at::mm_out(out, left, right);
  } else if (out.size(0) == 1 || out.size(1) == 1) {
    // On CUDA, addmm_() takes a single row for a bias, and then passes on a stride that cuBLAS
    // refuses.
    out.add_(left.mm(right));
  } else {
    out.addmm_(left, right);
  }
}

bool differs_from_matmul(at::Float32Op op, const at::Tensor& operand) {
  return operand.scalar_type() == at::kFloat && serves(operand.device()) &&
         allows_tf32(op) != allows_tf32(at::Float32Op::MATMUL) && is_plain(operand) &&
         !at::autocast::is_autocast_enabled(operand.device().type()) && !active_dispatch_mode();
}

at::Tensor mm_with_setting_of(at::Float32Op op, const at::Tensor& left, const at::Tensor& right) {
  if (!differs_from_matmul(op, left) || !differs_from_matmul(op, right)) return left.mm(right);
  return ProductWithSetting::apply(left, right, op);
}

}  // namespace tenter::cuda
