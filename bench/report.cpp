#include "bench/report.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <cmath>
#include <optional>

#include "bench/peak.h"

namespace tenter::bench {
namespace {

using absl::StrFormat;

std::string with_unit(Median median) {
  if (median.is_memory) return StrFormat("%.1f MB", median.value);
  return median.value < 1e4 ? StrFormat("%.2f ns", median.value)
                            : StrFormat("%.3f ms", median.value / 1e6);
}

bool meets_bar(const Outcome& outcome) {
  const Comparison& bars = *outcome.comparison;
  return outcome.speedup() >= bars.min_speedup &&
         (bars.max_extra_ns == 0 || outcome.ours.value - outcome.peer.value <= bars.max_extra_ns);
}

// The part of a benchmark's name that says who ran.
std::string entrant(const std::string& name) {
  const std::vector<std::string> parts = absl::StrSplit(name, '/');
  return parts.back().starts_with("threads:") ? parts.end()[-2] : parts.back();
}

bool print_groups(std::span<const Outcome> outcomes) {
  std::map<std::string, std::vector<const Outcome*>> groups;
  for (const Outcome& outcome : outcomes) groups[outcome.comparison->group].push_back(&outcome);
  groups.erase("");
  bool all_met = true;
  for (const auto& [name, members] : groups) {
    double mean = 1;
    for (const Outcome* member : members) {
      mean *= std::pow(member->speedup(), 1 / static_cast<double>(members.size()));
    }
    const double bar = members[0]->comparison->min_group_speedup;
    absl::PrintF("%s: geometric mean %.2fx, bar %gx%s\n", name, mean, bar,
                 mean < bar ? "  MISSED" : "");
    all_met &= mean >= bar;
  }
  return all_met;
}

}  // namespace

std::vector<Outcome> outcomes_of(std::span<const Comparison> comparisons,
                                 const std::map<std::string, Median>& medians) {
  std::vector<Outcome> outcomes;
  for (const Comparison& comparison : comparisons) {
    std::optional<std::string> best;
    for (const std::string& name : comparison.peers) {
      if (medians.contains(name) && (!best || medians.at(name).value < medians.at(*best).value)) {
        best = name;
      }
    }
    if (!best || !medians.contains(comparison.ours)) continue;
    Outcome outcome{&comparison, medians.at(comparison.ours), medians.at(*best), entrant(*best)};
    if (const auto peak = medians.find(peak_benchmark(comparison.threads)); peak != medians.end()) {
      outcome.share_of_peak = comparison.flops / outcome.ours.value * peak->second.value /
                              (kPeakFlops * comparison.threads);
    }
    outcomes.push_back(outcome);
  }
  return outcomes;
}

bool print_table(std::span<const Outcome> outcomes) {
  constexpr absl::string_view kRow = "%-42s %12s %12s %-12s %9s %8s %5s%s\n";
  absl::PrintF(kRow, "", "tenter", "best peer", "", "ratio", "bar", "peak", "");
  bool all_met = true;
  for (const Outcome& outcome : outcomes) {
    const Comparison& bars = *outcome.comparison;
    std::string ratio = StrFormat("%.2fx", outcome.speedup());
    std::string bar = bars.min_speedup > 0 ? StrFormat("%.3gx", bars.min_speedup) : "";
    if (bars.max_extra_ns > 0) {
      ratio = StrFormat("%+.2f ns", outcome.ours.value - outcome.peer.value);
      bar = StrFormat("%+g ns", bars.max_extra_ns);
    }
    absl::PrintF(kRow, bars.title, with_unit(outcome.ours), with_unit(outcome.peer),
                 outcome.peer_name, ratio, bar,
                 outcome.share_of_peak > 0 ? StrFormat("%.0f%%", 100 * outcome.share_of_peak) : "",
                 meets_bar(outcome) ? "" : "  MISSED");
    all_met &= meets_bar(outcome);
  }
  return print_groups(outcomes) && all_met;
}

std::string to_json(std::span<const Outcome> outcomes) {
  const auto item = [](std::string* out, const Outcome& outcome) {
    absl::StrAppendFormat(
        out,
        R"(  {"title": "%s", "unit": "%s", "tenter": %g, "peer": %g, "peer_name": "%s", )"
        R"("speedup": %g, "share_of_peak": %g, "meets_bar": %s})",
        outcome.comparison->title, outcome.ours.is_memory ? kMegabytes : "ns", outcome.ours.value,
        outcome.peer.value, outcome.peer_name, outcome.speedup(), outcome.share_of_peak,
        meets_bar(outcome) ? "true" : "false");
  };
  return "[\n" + absl::StrJoin(outcomes, ",\n", item) + "\n]\n";
}

}  // namespace tenter::bench
