#include "bench/outcome.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>

#include "bench/peak.h"

namespace tenter::bench {
namespace {

constexpr int kMostReruns = 3;

Quartiles quartiles_of(std::vector<double> values) {
  std::ranges::sort(values);
  const size_t last = values.size() - 1;
  const size_t quarter = values.size() / 4;
  return {values[quarter], (values[last / 2] + values[(last + 1) / 2]) / 2, values[last - quarter]};
}

Quartiles round_by_round(const Measurement& a, const Measurement& b, auto combine) {
  std::vector<double> values(std::min(a.rounds.size(), b.rounds.size()));
  for (size_t i = 0; i < values.size(); ++i) values[i] = combine(a.rounds[i], b.rounds[i]);
  return quartiles_of(std::move(values));
}

std::optional<Outcome> outcome_of(const Comparison& comparison, const Measurements& measurements) {
  const auto& measured = measurements.by_name;
  if (!measured.contains(comparison.ours)) return std::nullopt;
  const Measurement& ours = measured.at(comparison.ours);
  Outcome outcome{&comparison, ours.is_memory, ours.rounds.size(), quartiles_of(ours.rounds)};
  if (comparison.peers.empty()) return outcome;

  for (const std::string& name : comparison.peers) {
    if (!measured.contains(name)) continue;
    const Quartiles peer = quartiles_of(measured.at(name).rounds);
    if (!outcome.best_peer.empty() && peer.median >= outcome.peer.median) continue;
    outcome.best_peer = name;
    outcome.peer = peer;
  }
  if (outcome.best_peer.empty()) return std::nullopt;
  const Measurement& peer = measured.at(outcome.best_peer);
  outcome.ratio = round_by_round(peer, ours, std::divides());
  outcome.extra_ns = round_by_round(ours, peer, std::minus());
  return outcome;
}

void note_share_of_peak(Outcome& outcome, const Measurements& measurements) {
  const Comparison& comparison = *outcome.comparison;
  const auto peak = measurements.by_name.find(peak_benchmark(comparison.threads));
  if (peak == measurements.by_name.end()) return;
  outcome.share_of_peak = comparison.flops / outcome.ours.median *
                          quartiles_of(peak->second.rounds).median /
                          (kPeakFlops * comparison.threads);
}

void rerun(Outcome& outcome, Measurements& measurements) {
  const Comparison& comparison = *outcome.comparison;
  absl::PrintF("%s spreads by %.0f%%, and runs again\n", comparison.title, 100 * outcome.spread());
  std::fflush(stdout);
  std::set<std::string> names{comparison.ours};
  if (!outcome.best_peer.empty()) names.insert(outcome.best_peer);
  Measurements again = measure_again(measurements, names);
  measurements.failed.merge(again.failed);
  const std::optional<Outcome> attempt = outcome_of(comparison, again);
  if (!attempt || attempt->spread() >= outcome.spread()) return;
  outcome = *attempt;
  note_share_of_peak(outcome, measurements);
}

}  // namespace

std::string Outcome::peer_name() const {
  const std::vector<std::string> parts = absl::StrSplit(best_peer, '/');
  return parts.back().starts_with("threads:") ? parts.end()[-2] : parts.back();
}

bool Outcome::meets_bar() const {
  const Comparison& bars = *comparison;
  return (bars.may_tie ? ratio.high : ratio.median) >= bars.min_speedup &&
         (bars.max_extra_ns == 0 || extra_ns.median <= bars.max_extra_ns);
}

double Outcome::spread() const {
  const Quartiles& figure = best_peer.empty() ? ours : ratio;
  return (figure.high - figure.low) / figure.median;
}

std::vector<Outcome> outcomes_of(std::span<const Comparison> comparisons,
                                 const Measurements& measurements) {
  std::vector<Outcome> outcomes;
  for (const Comparison& comparison : comparisons) {
    if (std::optional<Outcome> outcome = outcome_of(comparison, measurements)) {
      note_share_of_peak(outcomes.emplace_back(*std::move(outcome)), measurements);
    }
  }
  return outcomes;
}

void rerun_swinging_rows(std::span<Outcome> outcomes, Measurements& measurements, double seconds) {
  using std::chrono::steady_clock;
  const auto end = steady_clock::now() + std::chrono::duration<double>(seconds);
  std::vector<Outcome*> rows;
  for (Outcome& outcome : outcomes) rows.push_back(&outcome);
  std::ranges::stable_sort(rows, {},
                           [](const Outcome* row) { return row->ours.median + row->peer.median; });
  for (int attempt = 0; attempt < kMostReruns; ++attempt) {
    for (Outcome* row : rows) {
      if (row->swings() && steady_clock::now() < end) rerun(*row, measurements);
    }
  }
}

}  // namespace tenter::bench
