#include "cells/cuda/row_source.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>

namespace tenter::cuda {
namespace {

using absl::StrAppendFormat;
using absl::StrFormat;
using ir::Op;

struct Formula {
  const char* name;
  int arity;
  const char* text;
};

constexpr std::array kFormulas{
#define TENTER_OP(Name, arity, aten_name, aten, formula, ...) Formula{#Name, arity, #formula},
#include "cells/ir/ops.def"
};

const Formula& formula_of(Op op) {
  return kFormulas[static_cast<size_t>(op) - static_cast<size_t>(Op::kAddOuter) - 1];
}

// Past this width, a lane adds so many terms in a row that it keeps its sum in a double.
constexpr int kMaxPlainSum = 4096;

class Printer {
 public:
  Printer(const Program& program, bool in_loop) : program_(program), in_loop_(in_loop) {}

  // A thread for each column of each row.
  std::string by_elements(const RowProgram& rows) const {
    std::string text;
    for (const ColumnLoop& loop : rows.loops) {
      StrAppendFormat(&text,
                      "  for (Index i = at.worker; i < at.rows * %1$d; i += at.workers) {\n"
                      "      const Index row = i / %1$d;\n"
                      "      const int c = i %% %1$d;\n%2$s%3$s%4$s  }\n",
                      loop.width, values(loop), stores(loop), prefetches(loop));
    }
    return text;
  }

  // A warp for each row, because its columns meet in sums.
  std::string by_warps(const RowProgram& rows) const {
    // Left to itself, the compiler unrolls these until it runs out of registers.
    constexpr absl::string_view kLoop =
        "    TENTER_NO_UNROLL\n"
        "    for (int c = at.worker %% kWarpSize; c < %d; c += kWarpSize) {\n%s%s    }\n";
    std::string text =
        "  for (Index row = at.worker / kWarpSize; row < at.rows; row += at.workers / kWarpSize) "
        "{\n";
    // Apart from the arithmetic, which has no registers to spare for their addresses.
    for (const ColumnLoop& loop : rows.loops) {
      StrAppendFormat(&text, kLoop, loop.width, prefetches(loop), "");
    }
    for (const SumRound& round : rows.sums) {
      const bool is_wide = std::ranges::any_of(
          round.loops, [](const ColumnLoop& loop) { return loop.width > kMaxPlainSum; });
      for (const int sum : round.numbers) {
        StrAppendFormat(&text, "    %s sum%d = 0;\n", is_wide ? "double" : "Real", sum);
      }
      for (const ColumnLoop& loop : round.loops) {
        std::string terms;
        for (const Write& term : loop.writes) {
          StrAppendFormat(&terms, "      sum%d += v%d;\n", term.access, term.value);
        }
        StrAppendFormat(&text, kLoop, loop.width, values(loop), terms);
      }
      for (const int sum : round.numbers) {
        StrAppendFormat(&text, "    sum%1$d = warp_sum(static_cast<Real>(sum%1$d));\n", sum);
      }
    }
    for (const ColumnLoop& loop : rows.loops) {
      StrAppendFormat(&text, kLoop, loop.width, values(loop), stores(loop));
    }
    return text + "  }\n";
  }

 private:
  // Without the closing bracket.
  static std::string call(const Access& access, const char* function, Column column) {
    const std::string owner = access.local ? StrFormat("Local%d::", access.index)
                                           : StrFormat("Array%1$d{p.views[%1$d]}.", access.index);
    return StrFormat("%s%s(at, %d, row, %s%d", owner, function, access.ahead,
                     column.moves ? "c + " : "", column.first);
  }

  std::string expression(const Value& value) const {
    switch (value.op) {
      case Op::kInput:
        return call(program_.accesses[value.index], "read", value.column) + ")";
      case Op::kScalar:
        return StrFormat("K(p.scalars[%d])", value.index);
      case Op::kLiteral:
        return StrFormat("K(%a)", value.literal);
      case Op::kRowSum:
        return StrFormat("static_cast<Real>(sum%d)", value.index);
      default:
        return StrFormat("op%s(v%s)", formula_of(value.op).name,
                         absl::StrJoin(value.inputs, ", v"));
    }
  }

  // All loads precede all stores, which the compiler could not move them past.
  std::string values(const ColumnLoop& loop) const {
    std::string text;
    for (size_t i = 0; i < loop.values.size(); ++i) {
      StrAppendFormat(&text, "      const Real v%d = %s;\n", i, expression(loop.values[i]));
    }
    return text;
  }

  std::string prefetches(const ColumnLoop& loop) const {
    std::string text;
    for (const Value& value : loop.values) {
      if (!in_loop_ || value.op != Op::kInput) continue;
      const Access& access = program_.accesses[value.index];
      if (access.local || !program_.arrays[access.index].per_step) continue;
      StrAppendFormat(&text, "      %s);\n", call(access, "expect", value.column));
    }
    return text;
  }

  std::string stores(const ColumnLoop& loop) const {
    std::string text;
    for (const Write& write : loop.writes) {
      StrAppendFormat(&text, "      %s, v%d);\n",
                      call(program_.accesses[write.access], "write", {write.first_column}),
                      write.value);
    }
    return text;
  }

  const Program& program_;
  bool in_loop_;
};

}  // namespace

std::string operation_functions() {
  constexpr std::array kParameters{"Real a", "Real a, Real b", "Real a, Real b, Real c"};
  std::string text;
  for (const Formula& formula : kFormulas) {
    StrAppendFormat(&text, "TENTER_DEVICE Real op%s(%s) { return %s; }\n", formula.name,
                    kParameters[formula.arity - 1], formula.text);
  }
  return text;
}

std::string row_function(std::string_view name, const RowProgram& rows, const Program& program,
                         bool in_loop) {
  const Printer printer(program, in_loop);
  return StrFormat(
      "\ntemplate <class Index>\nTENTER_DEVICE void run_%s(const Params& p, const Rows<Index>& at) "
      "{\n%s}\n",
      std::string(name), rows.sums.empty() ? printer.by_elements(rows) : printer.by_warps(rows));
}

}  // namespace tenter::cuda
