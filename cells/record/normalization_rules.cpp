// Rules for the normalisations.
#include <numeric>

#include "cells/ir/arrange.h"
#include "cells/record/rules.h"

namespace tenter::record {
namespace {

using ir::Expr;

// (x - mean) / sqrt(variance + eps), over the last `axes` axes.
at::Tensor standardized(OperatorCall& call, const at::Tensor& input, int64_t axes) {
  Tracer& tracer = call.tracer();
  ir::Builder& builder = call.builder();
  const Shape& shape = call.shape_of(input);
  if (shape.batch.dim >= shape.rank() - axes) call.refuse("over the batch");
  if (!input.is_floating_point()) call.refuse("on integers");
  const ir::Along along = shape.along(shape.rank() - axes, shape.rank() - 1);
  const auto mean = [&](Expr x) { return builder.sum(x, along) / call.number(along.length); };
  const Expr x = tracer.read(input);
  // The second mean is what the first has lost to rounding, which would else pass for variance.
  const Expr shifted = x - spread(builder.detach(mean(x)), along);
  const Expr centre = shifted - spread(mean(shifted), along);
  const Expr scale = Rsqrt(mean(centre * centre) + tracer.scalar(call["eps"].toDouble()));
  return tracer.make(centre * spread(scale, along), shape, input.scalar_type());
}

// `sizes` is the shape in which the weight and the bias broadcast.
at::Tensor affine(OperatorCall& call, at::Tensor x, at::IntArrayRef sizes) {
  const at::ScalarType dtype = x.scalar_type();
  const auto shaped = [&](const at::Tensor& each) {
    return each.sizes() == sizes ? each : each.view(sizes);
  };
  if (const at::Tensor weight = call.tensor("weight"); weight.defined()) x = x * shaped(weight);
  if (const at::Tensor bias = call.tensor("bias"); bias.defined()) x = x + shaped(bias);
  return x.scalar_type() == dtype ? x : x.to(dtype);
}

at::DimVector checked_normalized_shape(OperatorCall& call) {
  at::DimVector sizes = call["normalized_shape"].toDimVector();
  const at::Tensor& x = call.self();
  if (sizes.empty() || std::ssize(sizes) > x.dim()) call.refuse("with this shape");
  if (sizes.back() != x.size(-1))
    call.tracer().reject_width(sizes.back(), x.size(-1), "layer_norm");
  if (x.sizes().slice(x.dim() - sizes.size()) != at::IntArrayRef(sizes))
    call.refuse("with this shape");
  return sizes;
}

at::DimVector per_channel(const at::Tensor& x) {
  at::DimVector sizes(x.dim() - 1, 1);
  sizes[0] = x.size(1);
  return sizes;
}

at::Tensor group_norm(OperatorCall& call, int64_t groups) {
  const at::Tensor& x = call.self();
  if (x.dim() < 2 || groups < 1 || x.size(1) % groups != 0) call.refuse("with these groups");
  return affine(call, standardized(call, x.reshape({x.size(0), groups, -1}), 1).view(x.sizes()),
                per_channel(x));
}

at::Tensor with_running_statistics(OperatorCall& call) {
  const at::Tensor& x = call.self();
  const at::Tensor mean = call.tensor("running_mean");
  const at::Tensor variance = call.tensor("running_var");
  if (x.dim() < 2 || !mean.defined() || !variance.defined()) call.refuse("without statistics");
  const at::DimVector sizes = per_channel(x);
  const at::Tensor scale = (variance.detach() + call["eps"].toDouble()).rsqrt().view(sizes);
  return affine(call, ((x - mean.detach().view(sizes)) * scale).to(x.scalar_type()), sizes);
}

}  // namespace

void add_normalization_rules(Rules& rules) {
  rules["layer_norm"] = [](OperatorCall& call) {
    const at::DimVector sizes = checked_normalized_shape(call);
    return affine(call, standardized(call, call.self(), std::ssize(sizes)), sizes);
  };
  rules["rms_norm"] = [](OperatorCall& call) {
    const at::DimVector sizes = checked_normalized_shape(call);
    const at::Tensor& x = call.self();
    at::DimVector dims(sizes.size());
    std::iota(dims.begin(), dims.end(), -std::ssize(sizes));
    const double eps = call["eps"].toOptional<double>().value_or(
        x.scalar_type() == at::kDouble ? 0x1p-52 : 0x1p-23);
    return affine(call, x * ((x * x).mean(dims, /*keepdim=*/true) + eps).rsqrt(), sizes);
  };
  rules["group_norm"] = [](OperatorCall& call) {
    return group_norm(call, call["num_groups"].toInt());
  };
  rules["batch_norm"] = [](OperatorCall& call) {
    if (call["training"].toBool()) call.refuse("in training mode");
    return with_running_statistics(call);
  };
  rules["instance_norm"] = [](OperatorCall& call) {
    if (!call["use_input_stats"].toBool()) return with_running_statistics(call);
    if (!call["running_mean"].isNone()) call.refuse("that updates its statistics");
    return group_norm(call, call.self().size(1));
  };
  rules["cosine_similarity"] = [](OperatorCall& call) {
    const int64_t dim = call["dim"].toInt();
    // LibTorch raises the norm to eps where autograd does not see it.
    const auto unit = [&](const at::Tensor& x) {
      const at::Tensor size = at::linalg_vector_norm(x, 2, dim, /*keepdim=*/true);
      return x / (size + (size.clamp_min(call["eps"].toDouble()) - size).detach());
    };
    const Tensors both = at::broadcast_tensors({call.tensor("x1"), call.tensor("x2")});
    return (unit(both[0]) * unit(both[1])).sum(dim);
  };
}

}  // namespace tenter::record
