#include "bench/report.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <cmath>

namespace tenter::bench {
namespace {

using absl::StrFormat;

std::string with_unit(double value, bool is_memory) {
  if (is_memory) return StrFormat("%.1f MB", value);
  if (value < 1e4) return StrFormat("%.2f ns", value);
  return value < 1e6 ? StrFormat("%.1f us", value / 1e3) : StrFormat("%.3f ms", value / 1e6);
}

struct Columns {
  std::string peer, ratio, spread, bar;
};

Columns columns_of(const Outcome& outcome) {
  const Comparison& bars = *outcome.comparison;
  if (outcome.best_peer.empty()) {
    return {.spread = StrFormat("%.4g to %.4g", outcome.ours.low, outcome.ours.high)};
  }
  const std::string peer = with_unit(outcome.peer.median, outcome.is_memory);
  if (bars.max_extra_ns > 0) {
    const auto [low, median, high] = outcome.extra_ns;
    return {peer, StrFormat("%+.2f ns", median), StrFormat("%+.2f to %+.2f", low, high),
            StrFormat("%+g ns", bars.max_extra_ns)};
  }
  const auto [low, median, high] = outcome.ratio;
  return {peer, StrFormat("%.2fx", median), StrFormat("%.2f to %.2f", low, high),
          bars.min_speedup > 0 ? StrFormat("%.3gx", bars.min_speedup) : ""};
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

bool print_table(std::span<const Outcome> outcomes) {
  constexpr absl::string_view kRow = "%-44s %12s %12s %-12s %10s %18s %6s %7s %5s%s%s\n";
  absl::PrintF(kRow, "", "tenter", "best peer", "", "ratio", "middle half", "rounds", "bar", "peak",
               "", "");
  bool all_met = true;
  for (const Outcome& outcome : outcomes) {
    const auto [peer, ratio, spread, bar] = columns_of(outcome);
    absl::PrintF(kRow, outcome.comparison->title, with_unit(outcome.ours.median, outcome.is_memory),
                 peer, outcome.peer_name(), ratio, spread, std::to_string(outcome.rounds), bar,
                 outcome.share_of_peak > 0 ? StrFormat("%.0f%%", 100 * outcome.share_of_peak) : "",
                 outcome.meets_bar() ? "" : "  MISSED", outcome.swings() ? "  SWINGS" : "");
    all_met &= outcome.meets_bar();
  }
  return print_groups(outcomes) && all_met;
}

std::string to_json(std::span<const Outcome> outcomes) {
  const auto item = [](std::string* out, const Outcome& outcome) {
    absl::StrAppendFormat(
        out,
        R"(  {"title": "%s", "unit": "%s", "tenter": %g, "peer": %g, "peer_name": "%s", )"
        R"("speedup": %g, "middle_half": [%g, %g], "rounds": %d, "swings": %s, )"
        R"("share_of_peak": %g, "meets_bar": %s})",
        outcome.comparison->title, outcome.is_memory ? kMegabytes : "ns", outcome.ours.median,
        outcome.peer.median, outcome.peer_name(), outcome.speedup(), outcome.ratio.low,
        outcome.ratio.high, outcome.rounds, outcome.swings() ? "true" : "false",
        outcome.share_of_peak, outcome.meets_bar() ? "true" : "false");
  };
  return "[\n" + absl::StrJoin(outcomes, ",\n", item) + "\n]\n";
}

}  // namespace tenter::bench
