#include "cells/cuda/row_source.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "cells/cuda/kernels/arguments.h"

namespace tenter::cuda {
namespace {

using absl::StrAppend;
using absl::StrAppendFormat;
using absl::StrCat;
using absl::StrFormat;
using ir::Op;
using Kind = Position::Kind;

// A thread that adds more terms than this keeps its total in a double.
constexpr int kMaxPlainTerms = 128;
// Shared memory holds under 2^12 rows, so that up to this width an int counts all their columns.
constexpr int kMaxIntWidth = 1 << 18;

const char* formula_of(Op op) {
  // NOLINTBEGIN(bugprone-branch-clone)
  switch (op) {
#define TENTER_OP(Name, arity, traits, aten_name, aten, formula, ...) \
  case Op::k##Name:                                                   \
    return #formula;
#include "cells/ir/ops.def"
    default:
      return nullptr;
  }
  // NOLINTEND(bugprone-branch-clone)
}

std::string literal_of(double number) {
  if (std::isnan(number)) return "not_a_number()";
  if (std::isinf(number)) return number > 0 ? "infinity()" : "-infinity()";
  return StrFormat("K(%a)", number);
}

// The totals of reductions and cumulates are variables of this type.
const char* type_of_total(Op op, int terms) {
  return op != Op::kMax && terms > kMaxPlainTerms ? "double" : "Real";
}

std::string declare_total(Op op, std::string_view name, int terms) {
  return StrFormat("%s %s = %s;\n", type_of_total(op, terms), name,
                   op == Op::kMax ? "-infinity()" : "0");
}

std::string take_term(Op op, std::string_view total, const Write& term) {
  if (op == Op::kMax) return StrFormat("%1$s = larger(%1$s, v%2$d);\n", total, term.value);
  if (term.factor == Write::kNoFactor) return StrFormat("%s += v%d;\n", total, term.value);
  return StrFormat("%1$s = multiply_add(v%2$d, v%3$d, %1$s);\n", total, term.value, term.factor);
}

std::string share_in_warp(Op op, std::string_view total) {
  return StrFormat("%1$s = warp_%2$s(static_cast<Real>(%1$s));\n", total,
                   op == Op::kMax ? "max" : "sum");
}

// The statements of one loop, for its counter `c` and for `row`.
class BodyPrinter {
 public:
  BodyPrinter(const Program& program, const ColumnLoop& loop) : program_(program), loop_(loop) {}

  // All loads precede all stores, which the compiler could not move them past.
  std::string values() {
    std::string text;
    for (int i = 0; i < std::ssize(loop_.values); ++i) {
      text += positions(i);
      StrAppendFormat(&text, "      const Real v%d = %s;\n", i, expression(loop_.values[i]));
    }
    return text + positions(static_cast<int>(loop_.values.size()));
  }

  std::string body() {
    if (loop_.op == Op::kStore) {
      std::string text = values();
      for (const Write& write : loop_.writes) {
        const Access& access = program_.accesses[write.access];
        const bool adds = !access.local && program_.arrays[access.index].summed;
        StrAppendFormat(&text, "      %s, v%d);\n", call(write, adds ? "add" : "write"),
                        write.value);
      }
      return text;
    }
    const std::string outside = positions(0);
    const int turns = loop_.positions[printed_++].size;
    if (loop_.op == Op::kScatter) return outside + scatter(turns);
    return outside + (loop_.op == Op::kCumulate ? cumulate(turns) : reduction(turns));
  }

  // Only of columns that need no arithmetic.
  std::string prefetches() const {
    std::string text;
    for (const Value& value : loop_.values) {
      if (value.op != Op::kInput || !is_plain(value.column)) continue;
      const Access& access = program_.accesses[value.index];
      if (access.local || !program_.arrays[access.index].per_step) continue;
      StrAppendFormat(&text, "      %s);\n", call(value.index, "expect", text_of(value.column)));
    }
    return text;
  }

 private:
  static bool is_plain(const Column& column) {
    return column.terms.empty() || column.terms.back().position == 0;
  }

  std::string name_of(int position) const {
    const Kind kind = loop_.positions[position].kind;
    if (kind == Kind::kCounter) return "c";
    return kind == Kind::kInnerCounter ? "r" : StrCat("at", position);
  }

  std::string text_of(const Column& column) const {
    std::string text;
    for (const auto& [position, stride] : column.terms) {
      StrAppend(&text, name_of(position), stride == 1 ? "" : StrCat(" * ", stride), " + ");
    }
    return StrCat(text, column.first);
  }

  // Those that are still to be printed, up to the inner counter, and need only the first `values`.
  std::string positions(int values) {
    std::string text;
    for (; printed_ < std::ssize(loop_.positions); ++printed_) {
      const auto& [kind, size, of, unit, value] = loop_.positions[printed_];
      if (kind == Kind::kInnerCounter || (kind == Kind::kIndex && value >= values)) break;
      if (size == 1) continue;  // No column names it.
      StrAppendFormat(&text, "      [[maybe_unused]] const int at%d = %s;\n", printed_,
                      kind == Kind::kIndex
                          ? StrFormat("place_of(v%d, %d)", value, size)
                          : StrFormat("digit(%s, %d, %d)", text_of(of), unit, size));
    }
    return text;
  }

  // Without the closing bracket.
  std::string call(int number, const char* function, const std::string& column) const {
    const Access& access = program_.accesses[number];
    const std::string owner = access.local ? StrFormat("Local%d::", access.index)
                                           : StrFormat("Array%1$d{p.views[%1$d]}.", access.index);
    return StrFormat("%s%s(at, %d, row, %s", owner, function, access.ahead, column);
  }

  std::string call(const Write& write, const char* function) const {
    return call(write.access, function, text_of(write.column));
  }

  std::string expression(const Value& value) const {
    switch (value.op) {
      case Op::kInput:
        return call(value.index, "read", text_of(value.column)) + ")";
      case Op::kSum:
      case Op::kMax:
        return StrFormat("static_cast<Real>(total%d)", value.index);
      default:
        return arithmetic_of(value, text_of(value.column));
    }
  }

  std::string inner_loop(int turns, const std::string& statements) {
    return StrFormat(
        "      TENTER_UNROLL_2\n      for (int r = %s; r < %d; r += %d) {\n%s      %s      }\n",
        loop_.lanes == 1 ? "0" : "at.worker % kWarpSize", turns, loop_.lanes, values(), statements);
  }

  std::string reduction(int turns) {
    const Write& write = loop_.writes[0];
    std::string text = StrCat("      ", declare_total(loop_.op, "total", turns / loop_.lanes),
                              inner_loop(turns, take_term(loop_.op, "total", write)), "      ");
    if (loop_.lanes > 1) {
      StrAppend(&text, share_in_warp(loop_.op, "total"), "      if (at.worker % kWarpSize == 0) ");
    }
    return StrCat(text, call(write, "write"), ", static_cast<Real>(total));\n");
  }

  // The first factor is not looked at, so it may be infinite.
  std::string cumulate(int turns) {
    const Write& write = loop_.writes[0];
    const std::string statements = StrFormat(
        "total = r == 0 ? v%1$d : multiply_add<decltype(total)>(v%2$d, total, v%1$d);\n"
        "      %3$s, static_cast<Real>(total));\n",
        write.value, write.factor, call(write, "write"));
    return StrCat("      ", declare_total(loop_.op, "total", turns), inner_loop(turns, statements));
  }

  std::string scatter(int turns) {
    const Write& write = loop_.writes[0];
    const auto& [owners, owner, place, along] = loop_.ownership;
    const std::string cleared = StrCat("place * ", along.inner, " + ", text_of(write.column));
    const std::string clear = StrFormat(
        "      TENTER_NO_UNROLL\n      for (int place = %s; place < %d; place += %d) %s, K(0));\n",
        text_of(owner), along.length, owners, call(write.access, "write", cleared));
    const std::string add = StrFormat(
        "if (digit(%s, 1, %d) == %s) %s, v%d);\n", text_of(place), owners, text_of(owner),
        call(write.access, "add", text_of(place * along.inner + write.column)), write.value);
    return clear + inner_loop(turns, add);
  }

  const Program& program_;
  const ColumnLoop& loop_;
  int printed_ = 1;  // Positions. The first is the counter.
};

class RowPrinter {
 public:
  RowPrinter(const Program& program, bool in_loop) : program_(program), in_loop_(in_loop) {}

  // A thread, or a loop's warp, for each column of each row.
  std::string by_elements(const RowProgram& rows) const {
    std::string text;
    for (const ColumnLoop& loop : rows.loops) {
      const bool is_wide = loop.width > kMaxIntWidth;
      StrAppendFormat(
          &text,
          "  for (%1$s i = at.worker%2$s; i < at.rows * %3$d%4$s; i += at.workers%2$s) {\n"
          "      const Index row = i / %3$d;\n"
          "      [[maybe_unused]] const int c = i %% %3$d;\n%5$s%6$s  }\n",
          is_wide ? "long long" : "Index", loop.lanes == 1 ? "" : " / kWarpSize", loop.width,
          is_wide ? "LL" : "", BodyPrinter(program_, loop).body(), prefetches(loop));
    }
    return text;
  }

  // A warp for each row, because its columns meet in reductions.
  std::string by_warps(const RowProgram& rows) const {
    std::string text =
        "  for (Index row = at.worker / kWarpSize; row < at.rows; row += at.workers / kWarpSize) "
        "{\n";
    // Apart from the arithmetic, which has no registers to spare for their addresses.
    for (const ColumnLoop& loop : rows.loops) text += warp_loop(loop, prefetches(loop));
    for (const Round& round : rows.rounds) text += reduce_rows(round);
    for (const ColumnLoop& loop : rows.loops) {
      text += warp_loop(loop, BodyPrinter(program_, loop).body());
    }
    return text + "  }\n";
  }

 private:
  // Left to itself, the compiler unrolls these until it runs out of registers.
  static std::string warp_loop(const ColumnLoop& loop, const std::string& body) {
    if (body.empty()) return {};
    return StrFormat("    TENTER_NO_UNROLL\n    for (int c = %s; c < %d; c += %d) {\n%s    }\n",
                     loop.lanes == 1 ? "at.worker % kWarpSize" : "0", loop.width,
                     kWarpSize / loop.lanes, body);
  }

  std::string reduce_rows(const Round& round) const {
    const int terms = std::ranges::max(round.loops, {}, &ColumnLoop::width).width / kWarpSize;
    std::string text;
    for (const auto& [op, number] : round.reductions) {
      StrAppend(&text, "    ", declare_total(op, StrCat("total", number), terms));
    }
    for (const ColumnLoop& loop : round.loops) {
      std::string body = BodyPrinter(program_, loop).values();
      for (const Write& term : loop.writes) {
        const Op op = std::ranges::find(round.reductions, term.access, &RowReduction::number)->op;
        StrAppend(&body, "      ", take_term(op, StrCat("total", term.access), term));
      }
      text += warp_loop(loop, body);
    }
    for (const auto& [op, number] : round.reductions) {
      StrAppend(&text, "    ", share_in_warp(op, StrCat("total", number)));
    }
    return text;
  }

  std::string prefetches(const ColumnLoop& loop) const {
    return in_loop_ ? BodyPrinter(program_, loop).prefetches() : std::string();
  }

  const Program& program_;
  bool in_loop_;
};

}  // namespace

const char* type_of(Format format) {
  return std::array{"float", "double", "Half", "BFloat", "Tf32"}[static_cast<size_t>(format)];
}

std::string arithmetic_of(const Value& value, std::string_view column) {
  switch (value.op) {
    case Op::kScalar:
      return StrFormat("K(p.scalars[%d])", value.index);
    case Op::kLiteral:
      return literal_of(value.literal);
    case Op::kIota:
      return StrFormat("static_cast<Real>(%s)", column);
    default:
      return StrFormat("op%s(v%s)", info(value.op).name, absl::StrJoin(value.inputs, ", v"));
  }
}

std::string operation_functions(const Program& program) {
  constexpr std::array kParameters{"Real a", "Real a, Real b", "Real a, Real b, Real c"};
  std::string text;
  for (const Op op : program.operations) {
    StrAppendFormat(&text, "TENTER_DEVICE Real op%s(%s) { return %s; }\n", info(op).name,
                    kParameters[info(op).arity - 1], formula_of(op));
  }
  return text;
}

std::string row_function(std::string_view name, const RowProgram& rows, const Program& program,
                         bool in_loop) {
  const RowPrinter printer(program, in_loop);
  return StrFormat(
      "\ntemplate <class Index>\nTENTER_DEVICE void run_%s(const Params& p, const Rows<Index>& at) "
      "{\n%s}\n",
      name, rows.rounds.empty() ? printer.by_elements(rows) : printer.by_warps(rows));
}

std::string stage_functions(const Program& program, const LoopLayout& layout) {
  std::string text;
  for (int i = 0; const LocalLayout& local : layout.locals()) {
    StrAppendFormat(&text, "using Local%d = Local<%s, %d, %d, %d, %d, %d>;\n", i++,
                    type_of(local.format), layout.row_bytes(), local.offset, local.stride,
                    local.copies, local.parts);
  }
  const Loop& loop = program.loop;
  const auto add = [&](const std::string& name, const RowProgram& rows) {
    text += row_function(name, rows, program, /*in_loop=*/true);
  };
  add("start", loop.enter);
  add("resume", loop.resume);
  add("head", loop.head);
  for (size_t i = 0; i < loop.stages.size(); ++i) add(StrCat("stage", i), loop.stages[i].rows);
  add("turn", loop.turn);
  add("leave", loop.leave);
  return text +
         "\ntemplate <class Index>\n"
         "TENTER_DEVICE void run_enter(const Params& p, const Rows<Index>& at) {\n"
         "  p.call.resumes ? run_resume(p, at) : run_start(p, at);\n}\n\n";
}

}  // namespace tenter::cuda
