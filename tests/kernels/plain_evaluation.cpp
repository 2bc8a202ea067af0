#include "tests/kernels/plain_evaluation.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <random>
#include <ranges>
#include <stdexcept>

namespace tenter::testing {
namespace {

using ir::Node;
using ir::Op;
using Row = std::vector<double>;

double logistic(double a) { return 1 / (1 + std::exp(-a)); }
double to_float(double a) { return static_cast<float>(a); }
double larger(double a, double b) { return std::isnan(b) || a < b ? b : a; }

double apply_to_numbers(Op op, double a, double b, double c) {
  // clang-format off
  switch (op) {
    case Op::kAdd: return a + b;
    case Op::kSub: return a - b;
    case Op::kMul: return a * b;
    case Op::kDiv: return a / b;
    case Op::kMulAdd: return a * b + c;
    case Op::kNeg: return -a;
    case Op::kAbs: return std::abs(a);
    case Op::kSqrt: return std::sqrt(a);
    case Op::kRsqrt: return 1 / std::sqrt(a);
    case Op::kExp: return std::exp(a);
    case Op::kLog: return std::log(a);
    case Op::kPowNumber: return std::pow(a, b);
    case Op::kExpm1: return std::expm1(a);
    case Op::kLog1p: return std::log1p(a);
    case Op::kLerp: return a + c * (b - a);
    case Op::kSigmoid: return logistic(a);
    case Op::kTanh: return std::tanh(a);
    case Op::kRelu: return larger(a, 0);
    case Op::kSilu: return a * logistic(a);
    case Op::kSoftplus: return larger(a, 0) + std::log1p(std::exp(-std::abs(a)));
    case Op::kErf: return std::erf(a);
    case Op::kSin: return std::sin(a);
    case Op::kFloor: return std::floor(a);
    case Op::kTrunc: return std::trunc(a);
    case Op::kRound: return std::nearbyint(a);
    case Op::kCopySign: return std::copysign(a, b);
    case Op::kMaximum: return larger(a, b);
    case Op::kMinimum: return -larger(-a, -b);
    case Op::kWhere: return a != 0 ? b : c;
    case Op::kEq: return static_cast<double>(a == b);
    case Op::kNe: return static_cast<double>(a != b);
    case Op::kLt: return static_cast<double>(a < b);
    case Op::kLe: return static_cast<double>(a <= b);
    case Op::kGt: return static_cast<double>(a > b);
    case Op::kGe: return static_cast<double>(a >= b);
    case Op::kSigmoidGrad: return a * (1 - b) * b;
    case Op::kTanhGrad: return a * (1 - b * b);
    default: throw std::logic_error(info(op).name);
  }
  // clang-format on
}

int position_of(double index, ir::Along along) {
  return std::isnan(index) ? 0 : static_cast<int>(std::clamp<double>(index, 0, along.length - 1));
}

class PlainEvaluation {
 public:
  // NOLINTNEXTLINE(*-random-generator-seed): each run adds the same errors.
  PlainEvaluation(const Step& step, const Call& call, bool adds_errors)
      : step_(step), call_(call), adds_errors_(adds_errors), arrays_(call.arrays) {
    for (const Node& node : step.graph.nodes) values_.emplace_back(node.width);
  }

  std::vector<Array> run() && {
    for (row_ = 0; row_ < call_.batch; ++row_) run_row();
    for (Array& array : arrays_) {
      if (adds_errors_) std::ranges::transform(array.numbers, array.numbers.begin(), to_float);
    }
    return std::move(arrays_);
  }

 private:
  void for_each(Op op, const auto& visit) {
    for (ir::NodeId id = 0; id < step_.graph.size(); ++id) {
      if (step_.graph[id].op == op) visit(step_.graph[id], values_[id]);
    }
  }

  void run_row() {
    const int64_t length = call_.lengths.empty() ? call_.steps : call_.lengths[row_];
    const int64_t first = call_.padding_first ? call_.steps - length : 0;
    for_each(Op::kState, [&](const Node& node, Row& out) { read(node, row_, out); });
    for (time_ = 0; time_ < call_.steps; ++time_) {
      if (time_ < first || time_ >= first + length) {
        for_each(Op::kStore, [&](const Node& node, Row&) { write(node, Row(node.width)); });
        continue;
      }
      for (ir::NodeId id = 0; id < step_.graph.size(); ++id) {
        compute(step_.graph[id], values_[id]);
        if (adds_errors_) add_errors(step_.graph[id], values_[id]);
      }
      for_each(Op::kNext, [&](const Node& node, Row& next) { values_[node.inputs[1]] = next; });
    }
    for_each(Op::kNext, [&](const Node& node, Row&) { write(node, in(node, 1)); });
  }

  // Also to zeros, which may be an unstable point. Functions with jumps read no state.
  void add_errors(const Node& node, Row& value) {
    for (double& number : value) {
      if (node.level == ir::Level::kRecurrent && node.op != Op::kState)
        number += (std::abs(number) + 0.01) * FLT_EPSILON * (noise_() % 2 == 0 ? 0.5 : -0.5);
      number = to_float(number);
    }
  }

  const Row& in(const Node& node, size_t input) const {
    return values_[node.inputs[std::min(input, node.inputs.size() - 1)]];
  }

  void read(const Node& node, int64_t row, Row& out) {
    for (int i = 0; i < node.width; ++i) out[i] = arrays_[node.index].at(time_, row, i);
  }
  void write(const Node& node, const Row& value) {
    for (int i = 0; i < node.width; ++i) arrays_[node.index].at(time_, row_, i) = value[i];
  }
  void add(const Node& node, int64_t row, const Row& value) {
    for (size_t i = 0; i < value.size(); ++i) arrays_[node.index].at(0, row, i) += value[i];
  }

  // Calls visit(row, column, number).
  void for_each_weight(const Node& node, const auto& visit) {
    const ir::Weight& weight = step_.graph.weights[node.index];
    for (int first = 0; const auto [slot, first_row, columns] : weight.blocks) {
      for (int row = 0; row < weight.rows; ++row) {
        for (int column = 0; column < columns; ++column)
          visit(row, first + column, arrays_[slot].at(0, first_row + row, column));
      }
      first += columns;
    }
  }

  // Calls visit(column of the picks, column of the whole).
  void for_each_pick(const Node& node, int whole_width, const auto& visit) const {
    const auto [length, inner] = node.along;
    const Row& indices = in(node, 1);
    const auto picks = std::ssize(indices) / node.along.outer(whole_width);
    for (int64_t i = 0; i < std::ssize(indices) * inner; ++i) {
      const int position = position_of(indices[i / inner], node.along);
      visit(i, (i / inner / picks * length + position) * inner + i % inner);
    }
  }

  Row scattered(const Node& node, int width) const {
    Row out(width);
    for_each_pick(node, width, [&](int64_t from, int64_t to) { out[to] += in(node, 0)[from]; });
    return out;
  }

  void multiply(const Node& node, Row& out) {
    out = node.inputs.size() == 2 ? in(node, 1) : Row(node.width);
    const bool transposed = step_.graph.weights[node.index].transposed;
    const Row& factors = in(node, 0);
    for_each_weight(node, [&](int row, int column, double weight) {
      out[transposed ? row : column] += factors[transposed ? column : row] * weight;
    });
  }

  void view(const Node& node, Row& out) const {
    for (int i = 0; i < node.width; ++i) {
      int column = node.map.offset();
      for (int rest = i; const auto [size, stride] : std::views::reverse(node.map.axes())) {
        column += rest % size * stride;
        rest /= size;
      }
      out[i] = in(node, 0)[column];
    }
  }

  void cat(const Node& node, Row& out) const {
    auto to = out.begin();
    for (int block = 0; block < node.index; ++block) {
      for (const ir::NodeId piece : node.inputs) {
        const auto each = std::ssize(values_[piece]) / node.index;
        to = std::copy_n(values_[piece].begin() + block * each, each, to);
      }
    }
  }

  void reduce(const Node& node, Row& out) const {
    const auto [length, inner] = node.along;
    for (int i = 0; i < node.width; ++i) {
      out[i] = node.op == Op::kSum ? 0 : -HUGE_VAL;
      for (int position = 0; position < length; ++position) {
        const double term = in(node, 0)[(i / inner * length + position) * inner + i % inner];
        out[i] = node.op == Op::kSum ? out[i] + term : larger(out[i], term);
      }
    }
  }

  void cumulate(const Node& node, Row& out) const {
    const auto [length, inner] = node.along;
    out = in(node, 0);
    for (int i = 0; i < node.width; ++i) {
      if (i / inner % length > 0) out[i] += in(node, 1)[i] * out[i - inner];
    }
  }

  void map_elements(const Node& node, Row& out) const {
    const Row& a = in(node, 0);
    const Row& b = in(node, 1);
    const Row& c = in(node, 2);
    for (int i = 0; i < node.width; ++i) out[i] = apply_to_numbers(node.op, a[i], b[i], c[i]);
  }

  void compute(const Node& node, Row& out) {
    switch (node.op) {
      case Op::kInput:
      case Op::kConstant:
        return read(node, row_, out);
      case Op::kVector:
        return read(node, 0, out);
      case Op::kState:
        return;
      case Op::kScalar:
        return out.assign(1, step_.scalars[node.index]);
      case Op::kLiteral:
        return out.assign(1, node.literal);
      case Op::kIota:
        return std::iota(out.begin(), out.end(), 0);  // NOLINT(modernize-use-ranges): C++23
      case Op::kProduct:
        return multiply(node, out);
      case Op::kView:
        return view(node, out);
      case Op::kCat:
        return cat(node, out);
      case Op::kSum:
      case Op::kMax:
        return reduce(node, out);
      case Op::kCumulate:
        return cumulate(node, out);
      case Op::kGather:
        return for_each_pick(node, static_cast<int>(in(node, 0).size()),
                             [&](int64_t to, int64_t from) { out[to] = in(node, 0)[from]; });
      case Op::kScatter:
        out = scattered(node, node.width);
        return;
      case Op::kNext:
        out = in(node, 0);
        return;
      case Op::kStore:
        return write(node, in(node, 0));
      case Op::kAddOverSteps:
        return add(node, row_, in(node, 0));
      case Op::kAddOverRows:
        return add(node, 0, in(node, 0));
      case Op::kAddAtIndex:
        return add(node, 0, scattered(node, node.along.length * node.along.inner));
      case Op::kAddOuter:
        return for_each_weight(node, [&](int row, int column, double& sum) {
          sum += in(node, 0)[row] * in(node, 1)[column];
        });
      default:
        return map_elements(node, out);
    }
  }

  const Step& step_;
  const Call& call_;
  bool adds_errors_;
  std::vector<Array> arrays_;
  std::vector<Row> values_;  // By node.
  std::minstd_rand noise_;
  int64_t row_ = 0;
  int64_t time_ = 0;
};

}  // namespace

std::vector<Array> evaluate_plainly(const Step& step, const Call& call, bool adds_errors) {
  return PlainEvaluation(step, call, adds_errors).run();
}

}  // namespace tenter::testing
