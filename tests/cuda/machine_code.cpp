#include "tests/cuda/machine_code.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <c10/util/Exception.h>
#include <c10/util/tempfile.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <map>
#include <regex>
#include <set>
#include <vector>

namespace tenter::testing {
namespace {

struct Instruction {
  std::string guard;
  std::string opcode;  // With its modifiers.
  std::string operands;

  // `names` are without modifiers.
  bool is(std::initializer_list<std::string_view> names) const {
    return std::ranges::count(names, std::string_view(opcode).substr(0, opcode.find('.'))) > 0;
  }
  bool has(absl::string_view modifier) const { return absl::StrContains(opcode, modifier); }
};

struct Listing {
  std::vector<Instruction> instructions;
  std::map<std::string, size_t> labels;
};

// By instruction.
using Edges = std::vector<std::vector<size_t>>;

std::string disassemble(const std::string& cubin) {
  const c10::TempFile file = c10::make_tempfile("tenter-cubin-");
  std::ofstream(file.name, std::ios::binary) << cubin;
  const std::string command = absl::StrCat("'", TENTER_NVDISASM, "' -c '", file.name, "'");
  FILE* const pipe = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
  TORCH_CHECK(pipe != nullptr, "could not start ", command);
  std::string text;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) text += static_cast<char>(c);
  TORCH_CHECK(pclose(pipe) == 0, command, " failed");
  return text;
}

Listing parse_loop_kernel(const std::string& text) {
  Listing listing;
  bool is_inside = false;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (words.empty()) continue;
    if (words[0] == ".section") is_inside = words.at(1).starts_with(".text.tenter_loop,");
    if (!is_inside) continue;
    if (words[0].ends_with(':')) {
      listing.labels[words[0].substr(0, words[0].size() - 1)] = listing.instructions.size();
    } else if (words[0].starts_with("/*")) {
      Instruction& instruction = listing.instructions.emplace_back();
      auto word = words.begin() + 1;
      if (word->starts_with('@')) instruction.guard = *word++;
      instruction.opcode = word->substr(0, word->find(';'));
      while (++word != words.end()) instruction.operands += *word;
    }
  }
  return listing;
}

// A call counts as one instruction.
Edges successors_of(const Listing& listing) {
  Edges edges(listing.instructions.size());
  for (size_t i = 0; i < edges.size(); ++i) {
    const auto& [guard, opcode, operands] = listing.instructions[i];
    const bool jumps = listing.instructions[i].is({"BRA", "EXIT", "RET"});
    const bool may_not =
        !guard.empty() || (!operands.starts_with('`') && opcode.starts_with("BRA"));
    if ((!jumps || may_not) && i + 1 < edges.size()) edges[i].push_back(i + 1);
    if (opcode.starts_with("BRA")) {
      const size_t start = operands.find('(') + 1;
      edges[i].push_back(listing.labels.at(operands.substr(start, operands.find(')') - start)));
    }
  }
  return edges;
}

std::vector<bool> reach_from(size_t start, const Edges& edges) {
  std::vector<bool> reached(edges.size());
  for (std::vector<size_t> open = edges[start]; !open.empty();) {
    const size_t next = open.back();
    open.pop_back();
    if (reached[next]) continue;
    reached[next] = true;
    open.insert(open.end(), edges[next].begin(), edges[next].end());
  }
  return reached;
}

bool is_real_arithmetic(const Instruction& instruction) {
  return instruction.is({"FADD", "FMUL", "FFMA", "FSETP", "FSET", "FSEL", "FMNMX", "FCHK", "FRND",
                         "MUFU", "F2F", "F2FP", "HADD2", "HMMA", "DADD", "DMUL", "DFMA", "DSETP"});
}

bool is_integer_work(const Instruction& instruction) {
  return !is_real_arithmetic(instruction) &&
         !instruction.is({"LD",    "ST",   "LDG",  "STG",    "LDS",      "STS",    "STAS",
                          "LDL",   "STL",  "SHFL", "LDGSTS", "CCTL",     "MEMBAR", "BAR",
                          "SYNCS", "BRA",  "BSSY", "BSYNC",  "WARPSYNC", "CALL",   "NOP",
                          "YIELD", "EXIT", "RED",  "REDG",   "DEPBAR"});
}

// As R4 or UR4. A pair is named by its first.
std::vector<std::string> registers_in(const std::string& text, bool is_pair = false) {
  static const std::regex name(R"((U?R)(\d+)(\.64)?)");
  std::vector<std::string> all;
  for (std::sregex_iterator match(text.begin(), text.end(), name), end; match != end; ++match) {
    all.push_back(match->str(1) + match->str(2));
    if (is_pair || (*match)[3].matched) {
      all.push_back(absl::StrCat(match->str(1), std::stoi(match->str(2)) + 1));
    }
  }
  return all;
}

std::vector<std::string> written_by(const Instruction& instruction) {
  const std::string first = instruction.operands.substr(0, instruction.operands.find(','));
  if (absl::StrContains(first, '[')) return {};
  return registers_in(first, instruction.has(".WIDE") || instruction.has(".64"));
}

// A register varies if the last turn has left it, or if it follows from one that varies.
int count_invariant_loads(const std::vector<Instruction>& loop) {
  std::set<std::string> varying;
  for (const Instruction& instruction : loop) {
    for (const std::string& name : written_by(instruction)) varying.insert(name);
  }
  int loads = 0;
  for (const Instruction& instruction : loop) {
    const std::string sources = instruction.operands.substr(instruction.operands.find(',') + 1);
    const bool varies = std::ranges::any_of(
        registers_in(sources), [&](const std::string& name) { return varying.contains(name); });
    if (instruction.is({"LDG", "LD"}) && !varies) ++loads;
    for (const std::string& name : written_by(instruction)) {
      if (varies) {
        varying.insert(name);
      } else if (instruction.guard.empty()) {
        varying.erase(name);
      }
    }
  }
  return loads;
}

LoopCounts count(const std::vector<Instruction>& loop) {
  const auto those = [&](const auto& matches) {
    return static_cast<int>(std::ranges::count_if(loop, matches));
  };
  using Each = const Instruction&;
  LoopCounts counts;
  counts.instructions = static_cast<int>(loop.size());
  counts.integer_instructions = those(is_integer_work);
  // The compiler tries a barrier of bytes in two places, so its one arrival counts.
  counts.barriers =
      those([](Each i) { return i.is({"BAR", "UCGABAR_WAIT"}) || i.has("SYNCS.ARRIVE"); });
  counts.gpu_fences = those([](Each i) { return i.is({"MEMBAR"}) && !i.has(".CTA"); });
  counts.spills = those([](Each i) { return i.is({"LDL", "STL"}); });
  counts.global_loads = those([](Each i) { return i.is({"LDG", "LD"}); });
  counts.invariant_loads = count_invariant_loads(loop);
  counts.wide_sends = those([](Each i) { return i.is({"STAS"}) && i.has(".128"); });
  return counts;
}

}  // namespace

bool can_disassemble() { return !std::string_view(TENTER_NVDISASM).ends_with("NOTFOUND"); }

std::vector<LoopCounts> count_step_loops(const std::string& cubin) {
  const Listing listing = parse_loop_kernel(disassemble(cubin));
  const Edges successors = successors_of(listing);
  Edges predecessors(successors.size());
  for (size_t from = 0; from < successors.size(); ++from) {
    for (const size_t to : successors[from]) predecessors[to].push_back(from);
  }

  std::vector<LoopCounts> loops;
  std::vector<bool> is_counted(successors.size());
  for (size_t store = 0; store < successors.size(); ++store) {
    if (is_counted[store] || !listing.instructions[store].is({"STG"})) continue;
    const std::vector<bool> after = reach_from(store, successors);
    const std::vector<bool> before = reach_from(store, predecessors);
    std::vector<Instruction> loop;
    for (size_t i = 0; i < successors.size(); ++i) {
      if (!after[i] || !before[i]) continue;
      is_counted[i] = true;
      loop.push_back(listing.instructions[i]);
    }
    const auto multiplies = [](const Instruction& each) { return each.is({"FMUL", "FFMA"}); };
    if (std::ranges::any_of(loop, multiplies)) loops.push_back(count(loop));
  }
  return loops;
}

}  // namespace tenter::testing
