// What a random step draws from. A statement draws at most once, or in an order that C++ defines,
// so that a seed means the same step with every compiler.
#include <torch/torch.h>

#include <numeric>
#include <span>

#include "tests/support/custom_functions.h"
#include "tests/support/random_step.h"

namespace tenter::testing {

at::Tensor RandomStep::operation() {
  using Self = RandomStep;
  if (!memory_.rounds_to_float && dice_.one_in(6)) {
    return (this->*dice_.pick({&Self::function_with_a_corner, &Self::extremum}))();
  }
  return (this->*dice_.pick({&Self::smooth_function, &Self::arithmetic, &Self::arithmetic,
                             &Self::selection, &Self::view_along_an_axis, &Self::view_along_an_axis,
                             &Self::view_of_all_axes, &Self::write_into_a_slice,
                             &Self::product_with_a_weight, &Self::product_with_heads,
                             &Self::product_of_values, &Self::reduction, &Self::running_operation,
                             &Self::normalisation, &Self::lookup, &Self::exact_arithmetic,
                             &Self::complex_arithmetic, &Self::custom_function}))();
}

at::Tensor RandomStep::smooth_function() {
  const Tensor a = any();
  switch (dice_.below(14)) {
    case 0:
      return a.sigmoid();
    case 1:
      return a.sin();
    case 2:
      return a.cos();
    case 3:
      return a.atan();
    case 4:
      return a.asinh();
    case 5:
      return (-a.square()).exp();
    case 6:
      return a.square().log1p();
    case 7:
      return (a.square() + 1).rsqrt();
    case 8:
      return torch::gelu(a);
    case 9:
      return torch::silu(a);
    case 10:
      return torch::log_sigmoid(a);
    case 11:
      return torch::mish(a);
    case 12:
      return a.detach() * a.tanh();
    default:
      return a.tanh().expm1();
  }
}

at::Tensor RandomStep::function_with_a_corner() {
  const Tensor a = untied(any());
  switch (dice_.below(11)) {
    case 0:
      return a.relu();
    case 1:
      return a.abs();
    case 2:
      return a.clamp(-0.4, 0.7);
    case 3:
      return torch::elu(a, 0.5);
    case 4:
      return torch::hardswish(3 * a);
    case 5:
      return a.sign();
    case 6:
      return (2 * a).floor() * a;
    case 7:
      return a.remainder(0.7);
    case 8:
      return torch::maximum(a, broadcasting_to(a));
    case 9:
      return a < broadcasting_to(a);
    default:
      return (3 * a).to(at::kLong).remainder(memory_.classes);
  }
}

at::Tensor RandomStep::arithmetic() {
  const Tensor a = any();
  const Tensor b = broadcasting_to(a);
  switch (dice_.below(memory_.rounds_to_float ? 9 : 8)) {
    case 0:
      return a + b;
    case 1:
      return torch::sub(b, a, 0.5);
    case 2:
      return a / (1 + b.square());
    case 3:
      return torch::lerp(a, b, broadcasting_to(a).sigmoid());
    case 4:
      return torch::addcmul(a, b, broadcasting_to(a), -0.5);
    case 5:
      return torch::logaddexp(a, b);
    case 8:
      return a.to(at::kFloat) * b.to(dice_.pick({at::kFloat, at::kDouble}));
    default:
      return a * b;
  }
}

at::Tensor RandomStep::selection() {
  const Tensor a = any();
  const Tensor chosen = fitted(mask(), row_of(a));
  switch (dice_.below(3)) {
    case 0:
      return torch::where(chosen, a, broadcasting_to(a));
    case 1:
      return a.masked_fill(chosen, -0.5);
    default:
      return a * chosen;
  }
}

at::Tensor RandomStep::view_along_an_axis() {
  return along_an_axis(of_rank(1), [&](const Tensor& a, int64_t axis) {
    const int64_t count = a.size(axis);
    const int64_t place = dice_.below(count);
    switch (dice_.below(11)) {
      case 0:
        return a.flip(axis);
      case 1:
        return a.roll(place - 2, axis);
      case 2:
        return a.slice(axis, place, count, 1 + dice_.below(3));
      case 3:
        return a.select(axis, place - count);
      case 4:
        return torch::cat({a.slice(axis, place), a.tanh(), a.slice(axis, 0, place)}, axis);
      case 5:
        return torch::stack({a, a.sigmoid()}, axis + dice_.below(2));
      case 6: {
        Tensors parts = a.slice(axis, 0, 4).unbind(axis);
        std::ranges::reverse(parts);
        return torch::stack(parts, axis);
      }
      case 7: {
        Shape repeats(a.dim(), 1);
        repeats[axis] = 2;
        return a.repeat(repeats);
      }
      case 8: {
        Shape sizes(a.dim() + 1, -1);
        sizes[axis] = dice_.pick<int64_t>({2, std::min<int64_t>(memory_.batch, 5)});
        return a.unsqueeze(axis).expand(sizes);
      }
      case 9: {
        Shape pads(2 * (a.dim() - axis));
        pads.end()[-2] = dice_.below(3) - (count > 1 ? 1 : 0);
        pads.back() = dice_.below(3);
        return torch::constant_pad_nd(a, pads, dice_.pick({0.0, 0.5}));
      }
      default:
        return a.split(place + 1, axis).back();
    }
  });
}

at::Tensor RandomStep::view_of_all_axes() {
  const Tensor a = of_rank(1);
  Shape order(a.dim());
  std::iota(order.begin(), order.end(), 0);
  for (int64_t axis = 2; axis < a.dim(); ++axis)
    std::swap(order[axis], order[1 + dice_.below(axis)]);
  const Tensor permuted = a.permute(order);
  switch (dice_.below(6)) {
    case 0:
      return permuted.reshape(a.sizes());
    case 1:
      return permuted.flatten(1);
    case 2:
      return permuted.contiguous().view({memory_.batch, a.size(-1), -1});
    case 3:
      return permuted.reshape({-1, permuted.size(-1)}).tanh().reshape({memory_.batch, -1});
    case 4:
      return permuted.unsqueeze(0).transpose(0, 1).squeeze(1);
    default:
      return a.dim() > 2 ? permuted : a.view({memory_.batch, 1, -1});
  }
}

at::Tensor RandomStep::write_into_a_slice() {
  const Tensor value = of_rank(1);
  // The layout of a value may be unknown, and then so is whether contiguous() has copied it.
  const auto format = at::MemoryFormat::Contiguous;
  return along_an_axis(value, [&](const Tensor& a, int64_t axis) {
    const bool is_fresh = dice_.one_in(2);
    const auto fresh = [&] {
      return dice_.one_in(2) ? torch::ones_like(a, {}, format)
                             : torch::zeros(a.sizes(), a.options());
    };
    const Tensor temporary = is_fresh ? fresh() : a.clone(format);
    // It is taken before the writes, and has to see them.
    const Tensor alias = temporary.slice(axis, dice_.below(a.size(axis)));
    for (int64_t left = 1 + dice_.below(2); left > 0; --left) {
      const int64_t first = dice_.below(a.size(axis));
      const Tensor part = temporary.slice(axis, first, std::nullopt, 1 + dice_.below(2));
      const Tensor source = a.narrow(axis, 0, part.size(axis));
      switch (dice_.below(is_fresh ? 3 : 5)) {
        case 0:
          part.copy_(source.sin());
          break;
        case 1:
          part.add_(source);
          break;
        case 2:
          part.mul_(source);
          break;
        case 3:
          part.fill_(0.25);
          break;
        default:
          temporary.select(axis, first).copy_(a.select(axis, 0));
      }
    }
    return dice_.one_in(3) ? alias : temporary;
  });
}

at::Tensor RandomStep::product_with_a_weight() {
  const Tensor a = of_rank(1);
  const int64_t in = a.size(-1);
  const int64_t out = size();
  const Tensor w = weight({out, in}, in);
  switch (dice_.below(7)) {
    case 0:
      return torch::linear(a, w, weight({out}));
    case 1:
      return a.matmul(w.t());
    case 2:
      return a.matmul(w[0]);
    case 3:
      return torch::einsum("...i,oi->...o", {a, w});
    case 4:
      return a.dim() > 2 ? w.matmul(a.mT()) : w.mm(a.t()).t();
    case 5:
      return torch::addmm(weight({out}), a.reshape({-1, in}), w.t()).view({memory_.batch, -1});
    default:
      return torch::linear(a.unsqueeze(-2).transpose(0, -2), w).transpose(0, -2);
  }
}

at::Tensor RandomStep::product_with_heads() {
  const Tensor a = of_rank(2, 2);
  const Tensor w = weight({a.size(1), a.size(2), size()}, a.size(2));
  switch (dice_.below(5)) {
    case 0:
      return torch::einsum("bhi,hio->bho", {a, w});
    case 1:
      return torch::einsum("bhi,hio->ob", {a, w}).t();
    case 2:
      return a.transpose(0, 1).bmm(w).transpose(0, 1);
    case 3:
      return a.unsqueeze(2).matmul(w).squeeze(2);
    default:
      return (a.unsqueeze(3) * w).sum(2);
  }
}

at::Tensor RandomStep::product_of_values() {
  const Tensor a = of_rank(2);
  Shape row = row_of(a);
  row.end()[-2] = a.size(-1);
  row.back() = std::min<int64_t>(size(), 8);
  switch (dice_.below(7)) {
    case 0:
      return a.matmul(of_shape(row));
    case 1:
      return a.matmul(a.mT());
    case 2:
      return torch::einsum("b...i,bi->b...", {a, of_shape({a.size(-1)})});
    case 3:
      return torch::einsum("bi,bj->bji", {of_rank(1, 1), of_shape({row.back()})});
    case 4:
      return a.flatten(1, -2).bmm(weight({memory_.batch, a.size(-1), row.back()}));
    case 5:
      return torch::einsum("bi,b...i,...i->b", {of_shape({a.size(-1)}), a, weight(row_of(a))});
    default: {
      const Tensor left = of_shape({row.back()});
      const Tensor right = of_rank(1, 1);
      return torch::bilinear(left, right, weight({3, row.back(), right.size(1)}, right.size(1)));
    }
  }
}

at::Tensor RandomStep::reduction() {
  const Tensor value = of_rank(1);
  const bool keeps = dice_.one_in(2);
  if (value.dim() > 2 && dice_.one_in(4)) {
    const Shape axes{1, -1};
    if (dice_.one_in(3)) return value.logsumexp(axes, keeps);
    return dice_.one_in(2) ? value.sum(axes, keeps) : value.mean(axes, keeps);
  }
  return along_an_axis(value, [&](const Tensor& a, int64_t axis) {
    switch (dice_.below(6)) {
      case 0:
        return a.mean(axis - a.dim(), keeps);
      case 1:
        return a.var(Shape{axis}, /*unbiased=*/a.size(axis) > 1, keeps);
      case 2:
        return a.tanh().prod(axis, keeps);
      case 3:
        return a.logsumexp(axis, keeps);
      case 4:
        return a.sigmoid().norm(dice_.pick({1, 2, 3}), axis, keeps);
      default:
        return a.sum(axis, keeps);
    }
  });
}

at::Tensor RandomStep::extremum() {
  const bool keeps = dice_.one_in(2);
  return along_an_axis(untied(of_rank(1)), [&](const Tensor& a, int64_t axis) {
    switch (dice_.below(7)) {
      case 0:
        return a.amax(axis, keeps);
      case 1:
        return std::get<0>(a.min(axis, keeps));
      case 2: {
        const auto [values, indices] = a.max(axis, keeps);
        return values + indices.to(a.scalar_type()) / 8;
      }
      case 3:
        return a.argmax(axis, keeps).remainder(memory_.classes);
      case 4:
        return a.gather(axis, a.argmin(axis, true));
      case 5:
        return (a > 1).any(axis, keeps);
      default:
        return (a < 1).all(axis, keeps);
    }
  });
}

at::Tensor RandomStep::running_operation() {
  return along_an_axis(of_rank(1), [&](const Tensor& a, int64_t axis) {
    switch (dice_.below(4)) {
      case 0:
        return a.cumsum(axis);
      case 1:
        return a.tanh().cumprod(axis);
      case 2:
        return a.softmax(axis);
      default:
        return a.log_softmax(axis);
    }
  });
}

at::Tensor RandomStep::normalisation() {
  // A smaller one would magnify the rounding in a row of equal values.
  constexpr double kEpsilon = 0.2;
  const Tensor a = of_rank(1);
  const Shape axes = a.sizes().slice(1 + dice_.below(a.dim() - 1)).vec();
  const int64_t kind = dice_.below(4);
  const Shape shape = kind < 2 ? axes : Shape{a.size(1)};
  const Tensor gain = dice_.one_in(3) ? Tensor() : weight(shape);
  const Tensor bias = gain.defined() ? weight(shape) : Tensor();
  if (kind == 0) return torch::layer_norm(a, axes, gain, bias, kEpsilon);
  if (kind == 1) {
    return torch::rms_norm(a, axes, gain.defined() ? std::optional(gain) : std::nullopt, kEpsilon);
  }
  if (kind == 2) return torch::group_norm(a, a.size(1) % 2 == 0 ? 2 : 1, gain, bias, kEpsilon);
  const auto statistic = [&] { return torch::rand(shape, memory_.options); };
  const Tensor mean = captured(statistic);
  return torch::batch_norm(a, gain, bias, mean, captured(statistic), /*training=*/false, 0.1,
                           kEpsilon, /*cudnn_enabled=*/false);
}

at::Tensor RandomStep::lookup() {
  const int64_t classes = memory_.classes;
  const Tensor indices = integers();
  const int64_t width = std::min<int64_t>(size(), 8);
  switch (dice_.below(6)) {
    case 0:
      return torch::embedding(weight({classes, width}), indices);
    case 1:
      return torch::one_hot(indices, classes).to(memory_.options.dtype());
    case 2: {
      const Tensor table = weight({classes, width});
      return table.index_select(0, fitted(indices, {}));
    }
    case 3: {
      const Tensor source = of_shape({classes, width});
      return source.gather(1, fitted(indices, {2, width}));
    }
    case 4:
      return of_shape({classes}).gather(1, indices.reshape({memory_.batch, -1}));
    default:
      return along_an_axis(of_rank(1), [&](const Tensor& a, int64_t axis) {
        return a.index_select(axis, captured([&] {
                                return torch::randint(a.size(axis), {width},
                                                      memory_.options.dtype(at::kLong));
                              }));
      });
  }
}

at::Tensor RandomStep::exact_arithmetic() {
  const Tensor a = integers();
  const Tensor b = fitted(integers(), row_of(a));
  const Tensor chosen = fitted(mask(), row_of(a));
  switch (dice_.below(8)) {
    case 0:
      return (a * b + 1).remainder(memory_.classes);
    case 1:
      return (a - b - chosen.to(at::kLong)).remainder(memory_.classes);
    case 2:
      return torch::where(chosen, a, b.floor_divide(2));
    case 3:
      return (a + 1).clamp_max(memory_.classes - 1);
    case 4:
      return (a <= b) ^ chosen;
    case 5:
      return ~chosen | (a == b);
    case 6:
      return chosen.reshape({memory_.batch, -1}).sum(1).remainder(memory_.classes);
    default:
      return of_shape(row_of(a)) * a;
  }
}

at::Tensor RandomStep::complex_arithmetic() {
  const Tensor a = complex();
  const Tensor b = dice_.one_in(2) ? complex_weight(row_of(a)) : fitted(complex(), row_of(a));
  Tensor result;
  switch (dice_.below(6)) {
    case 0:
      result = a * b;
      break;
    case 1:
      result = a - b.conj();
      break;
    case 2:
      result = a / (b * b.conj() + c10::complex<double>(1, 0.5));
      break;
    case 3:
      result = a * broadcasting_to(a) + b;
      break;
    case 4: {
      const Tensor flat = a.reshape({memory_.batch, -1});
      result = flat.matmul(complex_weight({flat.size(1), size()}, flat.size(1)));
      break;
    }
    default:
      result = (a * b).reshape({memory_.batch, -1}).mean(1);
  }
  keep(bounded(result, 3));
  return dice_.one_in(2) ? torch::real(complexes_.back()) : torch::imag(complexes_.back());
}

at::Tensor RandomStep::custom_function() {
  const Tensor a = any();
  switch (dice_.below(memory_.rounds_to_float ? 2 : 4)) {
    case 0:
      return ClampedGradient::apply(a, dice_.pick({0.1, 0.7}));
    case 1: {
      const Tensors pair = GatedPair::apply(a, of_shape(row_of(a)));
      keep(pair[1]);
      return pair[0];
    }
    case 2:
      return SurrogateSpike::apply(untied(a));
    default:
      return RoundStraightThrough::apply(untied(a));
  }
}

}  // namespace tenter::testing
