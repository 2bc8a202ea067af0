#include "tests/scan/overload_case.h"

#include <torch/torch.h>

#include <map>

namespace tenter::testing {
namespace {

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool is_axis(std::string_view name) {
  return is_among(name, {"dim", "dims", "dim0", "dim1", "dim2", "dimension", "start_dim", "end_dim",
                         "axis0", "axis1", "source", "destination"});
}

// The inputs of the step, in order. Its state, the first tensor, is the last step's kNext.
enum SweptInput : uint8_t { kNext, kSecond, kThird, kIndices, kMask };

// Those of one call, in one run of the step.
class MadeUpArguments {
 public:
  MadeUpArguments(const ArgumentStyle& style, const Tensors& weights, at::ScalarType out_dtype,
                  const at::Tensor& first, const Tensors& x)
      : style_(style), weights_(weights), out_dtype_(out_dtype), first_(first), x_(x) {}

  c10::IValue make(const c10::Argument& argument) {
    c10::TypePtr type = argument.real_type();
    const std::string& name = argument.name();
    if (type->kind() == c10::TypeKind::OptionalType) type = type->containedType(0);
    if (!is_axis(name) && !style_.avoids_defaults && argument.default_value()) {
      return *argument.default_value();
    }
    switch (type->kind()) {
      case c10::TypeKind::TensorType:
        return tensor(argument);
      case c10::TypeKind::IntType:
      case c10::TypeKind::SymIntType:
        return is_axis(name) ? axis() : integer(name);
      case c10::TypeKind::FloatType:
        return number(name);
      case c10::TypeKind::NumberType:
        if (is_among(name, {"p", "ord"}) || at::isIntegralType(style_.dtype, true)) return 2;
        return number(name);
      case c10::TypeKind::BoolType:
        if (name.starts_with("sparse") || name == "pin_memory") return false;
        return style_.avoids_defaults && argument.default_value() != c10::IValue(true);
      case c10::TypeKind::ScalarTypeType:
        return at::isComplexType(style_.dtype) ? style_.dtype : at::kDouble;
      case c10::TypeKind::StringType:
        return text(argument);
      case c10::TypeKind::ListType:
        return list(argument, type->containedType(0)->kind());
      default:
        return default_of(argument);
    }
  }

 private:
  static c10::IValue default_of(const c10::Argument& argument) {
    if (argument.default_value()) return *argument.default_value();
    TORCH_CHECK(argument.type()->kind() == c10::TypeKind::OptionalType, "no value to make up");
    return {};
  }

  at::Tensor tensor(const c10::Argument& argument) {
    const std::string& name = argument.name();
    if (argument.is_out()) {
      const at::ScalarType dtype = name.ends_with("indices") ? at::kLong : out_dtype_;
      return style_.avoids_defaults ? torch::zeros_like(first_, dtype)
                                    : first_.new_zeros({0}, dtype);
    }
    if (is_among(name, {"mask", "condition"})) return x_[kMask];
    if (is_among(name, {"index", "indices"})) return indices();
    // Batch norm writes to these, though its schema does not say so.
    if (name.starts_with("running_")) return weights_[1].detach().abs();
    const at::Tensor value = name == "bias" ? weights_[1] : operand();
    const bool is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    return is_written ? value.clone() : value;
  }

  at::Tensor operand() {
    if (operands_++ == 0) return first_;
    if (style_.operands == Operands::kValues) return x_[operands_ % 2 == 0 ? kSecond : kThird];
    return weights_[static_cast<size_t>(style_.operands) - 1];
  }

  at::Tensor indices() const {
    if (style_.operands == Operands::kValues) return x_[kIndices];
    return torch::arange(first_.size(style_.dim)).flip(0);
  }

  int64_t axis() {
    if (axes_++ == 0) return style_.dim;
    return style_.dim == -1 ? -2 : -1;
  }

  int64_t integer(std::string_view name) const {
    if (is_among(name, {"start", "index", "low", "from", "padding_idx"})) return 1;
    if (is_among(name, {"num_classes", "high", "to", "end"})) return 4;
    return style_.avoids_defaults ? 2 : 1;
  }

  static double number(std::string_view name) {
    return is_among(name, {"max", "max_val", "upper", "to"}) ? 0.7 : 0.3;
  }

  c10::IValue text(const c10::Argument& argument) const {
    static const std::map<std::string, std::array<const char*, 2>> choices{
        {"approximate", {"tanh", "tanh"}},
        {"equation", {"b...i,b...i->b...", "...i,...j->...j"}},
        {"mode", {"reflect", "circular"}},
        {"reduce", {"amax", "prod"}},
        {"rounding_mode", {"trunc", "floor"}}};
    const auto found = choices.find(argument.name());
    if (found == choices.end()) return default_of(argument);
    return found->second[style_.is_signed ? 1 : 0];
  }

  c10::IValue list(const c10::Argument& argument, c10::TypeKind element) {
    switch (element) {
      case c10::TypeKind::IntType:
      case c10::TypeKind::SymIntType:
        return integers(argument);
      case c10::TypeKind::TensorType:
        TORCH_CHECK(!argument.is_out(), "no list to make up");
        return Tensors{operand(), operand()};
      case c10::TypeKind::OptionalType: {
        c10::List<std::optional<at::Tensor>> all;
        if (style_.dim != 0) all.push_back(std::nullopt);
        all.push_back(indices());
        return all;
      }
      default:
        return default_of(argument);
    }
  }

  std::vector<int64_t> integers(const c10::Argument& argument) {
    const std::string& name = argument.name();
    std::vector<int64_t> shape = style_.shape;
    if (name == "dims" && style_.avoids_defaults) {  // A permutation.
      std::iota(shape.begin(), shape.end(), 0);
      std::swap(shape[at::maybe_wrap_dim(style_.dim, first_.dim())], shape.back());
      return shape;
    }
    if (is_axis(name)) return {axis()};
    if (name == "normalized_shape") return {shape.back()};
    if (name == "pad") return {1, 2};
    if (is_among(name, {"split_sizes", "split_size"})) return {1, first_.size(style_.dim) - 1};
    if (name == "sizes") return {1, -1};
    if (is_among(name, {"size", "shape"})) {
      if (style_.avoids_defaults)
        std::swap(shape[at::maybe_wrap_dim(style_.dim, first_.dim())], shape.back());
      return shape;
    }
    shape.assign(name == "repeats" ? shape.size() : argument.N().value_or(1), 1);
    if (name == "repeats") shape[at::maybe_wrap_dim(style_.dim, first_.dim())] = 2;
    return shape;
  }

  const ArgumentStyle& style_;
  const Tensors& weights_;  // A number, a vector and a matrix.
  at::ScalarType out_dtype_;
  const at::Tensor& first_;
  const Tensors& x_;
  int operands_ = 0;
  int axes_ = 0;
};

Tensors tensors_in(const c10::IValue& result) {
  if (result.isTensorList()) return result.toTensorVector();
  if (result.isScalar()) return {torch::full({}, result.toScalar())};
  if (result.isTensor() && result.toTensor().defined()) return {result.toTensor()};
  return {};
}

// A result without rows is given to every row. If it has mixed them, the step must not fuse.
at::Tensor with_rows(const at::Tensor& result, int64_t batch) {
  if (result.dim() > 0 && result.size(0) == batch) return result;
  std::vector<int64_t> shape = result.sizes().vec();
  shape.insert(shape.begin(), batch);
  return result.expand(shape);
}

at::Tensor made_up_data(at::IntArrayRef shape, at::ScalarType dtype, bool is_signed) {
  const at::Tensor data = torch::empty(shape, dtype);
  if (dtype == at::kBool) return data.random_();
  if (at::isIntegralType(dtype, false))
    return is_signed ? data.random_(-4, 4) * 2 + 1 : data.random_(1, 4);
  return is_signed ? data.uniform_(-4, 4) : data.uniform_(0.1, 0.9);
}

ScanCase made_up_case(const c10::OperatorHandle& overload, const ArgumentStyle& style,
                      at::ScalarType out_dtype, bool trains) {
  const auto leaf = [&](at::IntArrayRef shape, at::ScalarType dtype) {
    return made_up_data(shape, dtype, style.is_signed)
        .set_requires_grad(trains && !at::isIntegralType(dtype, true));
  };
  std::vector<int64_t> sequence = style.shape;
  sequence.insert(sequence.begin(), 2);
  const int64_t width = style.shape.back();
  ScanCase made{.state = {leaf(style.shape, style.dtype)},
                .inputs = {leaf(sequence, style.dtype), leaf(sequence, style.other_dtype),
                           leaf(sequence, style.other_dtype),
                           torch::randint(std::min<int64_t>(width, 2), sequence, at::kLong),
                           made_up_data(style.shape, at::kBool, false).expand(sequence)},
                .captured = {leaf({}, style.other_dtype), leaf({width}, style.other_dtype),
                             leaf({width, width}, style.other_dtype)},
                .rounds_to_float = style.dtype == at::kFloat || style.other_dtype == at::kFloat};
  made.step = [overload, style, out_dtype, weights = made.captured](const Tensors& state,
                                                                    const Tensors& x) {
    MadeUpArguments arguments(style, weights, out_dtype, state[0], x);
    torch::jit::Stack stack;
    for (const c10::Argument& argument : overload.schema().arguments()) {
      stack.push_back(arguments.make(argument));
    }
    // LibTorch 2.10 drops the arguments before it returns those that are also results.
    const torch::jit::Stack held = stack;
    overload.callBoxed(stack);
    Scanned next{.state = {x[kNext]}};
    for (const c10::IValue& result : stack) {
      for (const at::Tensor& y : tensors_in(result))
        next.outputs.push_back(with_rows(y, style.shape[0]));
    }
    return next;
  };
  return made;
}

enum class LoopVerdict : uint8_t { kWorks, kRefuses, kHasNoBackward };

LoopVerdict try_loop(const ScanCase& made) {
  Tensors outputs;
  try {
    outputs = run_loop(made).results.outputs;
  } catch (const std::exception&) {
    return LoopVerdict::kRefuses;
  }
  if (outputs.empty()) return LoopVerdict::kRefuses;
  std::erase_if(outputs, [](const at::Tensor& output) { return !output.requires_grad(); });
  Tensors seeds;
  for (const at::Tensor& output : outputs) seeds.push_back(torch::randn_like(output));
  try {
    if (!outputs.empty()) torch::autograd::backward(outputs, seeds);
  } catch (const std::exception&) {
    return LoopVerdict::kHasNoBackward;
  }
  return LoopVerdict::kWorks;
}

}  // namespace

std::optional<ScanCase> overload_case(const c10::OperatorHandle& overload,
                                      const ArgumentStyle& style) {
  const bool has_out = std::ranges::any_of(overload.schema().arguments(), &c10::Argument::is_out);
  ScanCase made = made_up_case(overload, style, style.dtype, /*trains=*/!has_out);
  const LoopVerdict verdict = try_loop(made);
  if (verdict == LoopVerdict::kWorks) return made;
  if (verdict == LoopVerdict::kRefuses && !has_out) return std::nullopt;
  made = made_up_case(overload, style, at::kLong, /*trains=*/false);
  return try_loop(made) == LoopVerdict::kWorks ? std::optional(made) : std::nullopt;
}

}  // namespace tenter::testing
