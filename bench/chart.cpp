// The README's chart: speed-ups as bars on a logarithmic axis, inference beside training.
#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "bench/report.h"

namespace tenter::bench {
namespace {

constexpr int kRowHeight = 20;
constexpr int kTop = 36;
constexpr std::array kOrigins{170, 470};  // Where 1x is.
constexpr double kPerDoubling = 36;

void add_text(std::string& svg, double x, double y, const std::string& text,
              const char* style = "") {
  absl::StrAppendFormat(&svg, "<text x='%.0f' y='%.0f' %s>%s</text>\n", x, y, style, text);
}

}  // namespace

std::string to_svg(std::span<const Outcome> outcomes) {
  std::vector<std::string> rows;
  std::string body;
  for (const Outcome& outcome : outcomes) {
    if (!outcome.comparison->charted) continue;
    const std::vector<std::string> title = absl::StrSplit(outcome.comparison->title, '/');
    const std::string label = absl::AsciiStrToUpper(title[0]) + " " + title[1];
    const auto row = std::ranges::find(rows, label) - rows.begin();
    const auto y = static_cast<double>(kTop + (row * kRowHeight));
    if (row == std::ssize(rows)) add_text(body, 10, y + 12, rows.emplace_back(label));
    const double origin = kOrigins[title[2] == "train" ? 1 : 0];
    const double length = kPerDoubling * std::log2(outcome.speedup());
    absl::StrAppendFormat(&body, "<rect x='%.1f' y='%.0f' width='%.1f' height='15' fill='%s'/>\n",
                          origin + std::min(length, 0.0), y, std::abs(length),
                          length < 0 ? "#c8553d" : "#2f6690");
    add_text(body, origin + std::max(length, 0.0) + 5, y + 12,
             absl::StrFormat("%.2fx <tspan fill='#777'>%s</tspan>", outcome.speedup(),
                             title[2] == "train" ? "" : outcome.peer_name()));
  }
  const size_t bottom = kTop + (rows.size() * kRowHeight);
  for (size_t i = 0; i < kOrigins.size(); ++i) {
    add_text(body, kOrigins[i], 22,
             i == 0 ? "Inference, against the fastest peer" : "Training, against LibTorch",
             "font-weight='bold'");
    absl::StrAppendFormat(&body, "<path d='M%d %dV%d' stroke='#333'/>\n", kOrigins[i], kTop - 4,
                          bottom);
  }
  return absl::StrFormat(
      "<svg xmlns='http://www.w3.org/2000/svg' width='800' height='%d' font-family='sans-serif' "
      "font-size='13'>\n<rect width='100%%' height='100%%' fill='white'/>\n%s</svg>\n",
      bottom + 10, body);
}

}  // namespace tenter::bench
