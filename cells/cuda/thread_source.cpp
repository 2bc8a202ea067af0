#include "cells/cuda/thread_source.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <map>

#include "cells/cuda/row_source.h"

namespace tenter::cuda {
namespace {

using absl::StrAppend;
using absl::StrAppendFormat;
using absl::StrCat;
using absl::StrFormat;
using ir::Op;
using Output = ThreadProgram::Output;

std::string text_of(const Column& column) {
  std::string text;
  for (const auto& [position, stride] : column.terms) {
    StrAppend(&text, "at", position, stride == 1 ? "" : StrCat(" * ", stride), " + ");
  }
  return StrCat(text, column.first);
}

std::string cursor_at(int array, const Column& column) {
  return StrFormat("cursor_at(Array%1$d{p.views[%1$d]}, owner, %2$s)", array, text_of(column));
}

std::string read_once(int array, const Column& column) {
  return StrCat("widen(", cursor_at(array, column), ".fetch(0))");
}

std::string writes(const Column& copy) {
  return copy.terms.empty() ? "owner.writes" : StrCat("owner.writes && ", text_of(copy), " == 0");
}

class ThreadPrinter {
 public:
  ThreadPrinter(const ThreadProgram& thread, const Program& program)
      : thread_(thread), program_(program), sections_(thread.barriers + 1) {}

  std::string run(std::string_view name, int ahead) && {
    for (int id = 0; id < std::ssize(thread_.values); ++id) add_value(id);
    for (int id = 0; id < std::ssize(thread_.exchanges); ++id) add_exchange(id);
    for (int id = 0; id < std::ssize(thread_.outputs); ++id) add_output(id);
    for (const auto& [value, state, column, copy] : thread_.last_states) {
      write_once({value, program_.registers->states[state].last, column, copy}, StrCat("v", value));
    }

    std::string first_loads;
    std::string functions;
    for (int i = 0; const auto& [compute, stores, loads] : sections_) {
      const bool is_last = i == thread_.barriers;
      first_loads += loads;
      StrAppendFormat(&functions,
                      "  TENTER_DEVICE void compute%1$d(int slot) {\n%2$s%6$s  }\n"
                      "  TENTER_DEVICE void access%1$d(const Params& p, int slot, bool more) {\n"
                      "%3$s    if (more) {\n%4$s    }\n%5$s  }\n",
                      i, compute, stores, loads, is_last ? advance_inputs_ + advance_outputs_ : "",
                      is_last ? next_states() : "");
      ++i;
    }
    StrAppend(&members_, "  Prefetcher<", inputs_, "> prefetcher;\n");
    return StrFormat(
        "\nstruct %1$s {\n"
        "  static constexpr int kThreads = %2$d;\n"
        "  static constexpr int kAhead = %3$d;\n%4$s\n"
        "  TENTER_DEVICE void enter(const Params& p, const Owner& owner) {\n%5$s%6$s"
        "    TENTER_UNROLL\n"
        "    for (int slot = 0; slot < kAhead && slot < p.call.steps; ++slot) {\n%7$s%8$s    }\n"
        "  }\n%9$s"
        "  TENTER_DEVICE void leave(const Params& p, const Owner& owner) {\n%5$s%10$s  }\n};\n",
        name, thread_.threads, ahead, members_, positions(), enter_, first_loads, advance_inputs_,
        functions, leave_);
  }

 private:
  struct Section {
    std::string compute, stores, loads;
  };

  std::string positions() const {
    std::string text = "    [[maybe_unused]] const int at0 = owner.place;\n";
    for (size_t i = 1; i < thread_.positions.size(); ++i) {
      const Position& digit = thread_.positions[i];
      StrAppendFormat(&text, "    [[maybe_unused]] const int at%d = digit(%s, %d, %d);\n", i,
                      text_of(digit.of), digit.unit, digit.size);
    }
    return text;
  }

  // Columns that differ by a constant share one.
  std::string cursor(int array, const Column& column, std::string& advance) {
    const Column start{0, column.terms};
    const auto [found, is_new] = cursors_.try_emplace({array, start}, cursors_.size());
    std::string name = StrCat("cursor", found->second);
    if (is_new) {
      StrAppendFormat(&members_, "  Cursor<Array%d::Element> %s;\n", array, name);
      StrAppendFormat(&enter_, "    %1$s = %2$s;\n    %1$s.keep_stride();\n", name,
                      cursor_at(array, start));
      StrAppend(&advance, "    ", name, ".advance();\n");
    }
    return name;
  }

  std::string load_ahead(int id, Section& section) {
    const Value& value = thread_.values[id];
    const std::string from = cursor(value.index, value.column, advance_inputs_);
    StrAppendFormat(&members_, "  Array<Array%d::Element, kAhead> ahead%d;\n", value.index, id);
    StrAppendFormat(&section.loads, "      ahead%d.items[slot] = %s.fetch(%d);\n", id, from,
                    value.column.first);
    StrAppendFormat(&enter_, "    prefetcher.aim(%d, %s, %d);\n", inputs_++, from,
                    value.column.first);
    return StrFormat("widen(ahead%d.items[slot])", id);
  }

  std::string expression(int id, Section* section) {
    const Value& value = thread_.values[id];
    switch (value.op) {
      case Op::kInput:
        if (section == nullptr) return read_once(value.index, value.column);
        return load_ahead(id, *section);
      case Op::kState: {
        const RegisterLoop::StateArrays& arrays = program_.registers->states[value.index];
        return StrCat("p.call.resumes ? ", read_once(arrays.resumed, value.column), " : ",
                      read_once(arrays.first, value.column));
      }
      case Op::kProduct:
        return StrFormat("result%d.items[%d]", value.index, value.column.first);
      case Op::kSum:
      case Op::kMax:
        return StrFormat("warp_%s<%d>(v%d)", value.op == Op::kMax ? "max" : "sum", value.index,
                         value.inputs[0]);
      default:
        return arithmetic_of(value, text_of(value.column));
    }
  }

  void add_value(int id) {
    const bool is_set_once = thread_.sections[id] == ThreadProgram::kBeforeTheSteps ||
                             thread_.values[id].op == Op::kState;
    Section* const section = is_set_once ? nullptr : &sections_[thread_.sections[id]];
    const std::string statement = StrFormat("    v%d = %s;\n", id, expression(id, section));
    StrAppend(&members_, "  Real v", id, ";\n");
    (is_set_once ? enter_ : section->compute) += statement;
  }

  void add_exchange(int id) {
    const Exchange& exchange = thread_.exchanges[id];
    StrAppendFormat(&members_,
                    "  Array<Real, %2$d> operand%1$d;\n  Array<Real, %3$d> result%1$d;\n", id,
                    exchange.operands.size(), exchange.results);
    StrAppendFormat(&sections_[exchange.barrier].compute, "    operand%d = {{v%s}};\n", id,
                    absl::StrJoin(exchange.operands, ", v"));
  }

  void add_output(int id) {
    const Output& output = thread_.outputs[id];
    Section& section = sections_[std::max(thread_.sections[output.value], 0)];
    if (!program_.arrays[output.target].per_step) {
      StrAppend(&members_, "  Real total", id, ";\n");
      StrAppend(&enter_, "    total", id, " = 0;\n");
      StrAppendFormat(&section.compute, "    total%d += v%d;\n", id, output.value);
      return write_once(output, StrCat("total", id));
    }
    const auto [flag, is_new] = flags_.try_emplace(output.copy, flags_.size());
    if (is_new) {
      StrAppend(&members_, "  bool writes", flag->second, ";\n");
      StrAppend(&enter_, "    writes", flag->second, " = kept_in_register<int>(",
                writes(output.copy), ") != 0;\n");
    }
    // A copy, since a state has moved on by the time of the store.
    StrAppend(&members_, "  Real out", id, ";\n");
    StrAppendFormat(&section.compute, "    out%d = v%d;\n", id, output.value);
    StrAppendFormat(&section.stores, "    if (writes%d) %s.write(%d, out%d);\n", flag->second,
                    cursor(output.target, output.column, advance_outputs_), output.column.first,
                    id);
  }

  void write_once(const Output& output, const std::string& value) {
    StrAppendFormat(&leave_, "    if (%s) %s.write(0, %s);\n", writes(output.copy),
                    cursor_at(output.target, output.column), value);
  }

  // One state may take on the old value of another.
  std::string next_states() const {
    std::string text;
    for (const auto& [state, next] : thread_.updates) {
      StrAppendFormat(&text, "    const Real next%d = v%d;\n", state, next);
    }
    for (const auto& [state, next] : thread_.updates) {
      StrAppendFormat(&text, "    v%1$d = next%1$d;\n", state);
    }
    return text;
  }

  const ThreadProgram& thread_;
  const Program& program_;
  std::vector<Section> sections_;
  std::string members_, enter_, leave_, advance_inputs_, advance_outputs_;
  int inputs_ = 0;
  std::map<std::pair<int, Column>, size_t> cursors_;  // By array and start.
  std::map<Column, size_t> flags_;                    // By Output::copy.
};

}  // namespace

std::string thread_struct(std::string_view name, const ThreadProgram& thread,
                          const Program& program, int ahead) {
  return ThreadPrinter(thread, program).run(name, ahead);
}

}  // namespace tenter::cuda
