#include "examples/char_model/picture.h"

#include <cmath>
#include <sstream>

namespace {

constexpr size_t kColumnWidth = 12;
constexpr size_t kRowHeight = 3;
constexpr size_t kTextHeight = 22;

// XML forbids control characters and two others, even as numbers.
std::string as_xml(const std::string& character) {
  if (character == "<") return "&lt;";
  if (character == "&") return "&amp;";
  const bool is_forbidden = static_cast<unsigned char>(character[0]) < ' ' ||
                            character == "\xEF\xBF\xBE" || character == "\xEF\xBF\xBF";
  return is_forbidden ? " " : character;
}

}  // namespace

std::string draw_gate(std::span<const std::string> characters, std::span<const float> openness) {
  const size_t units = openness.size() / characters.size();
  std::ostringstream svg;
  svg << R"(<svg xmlns="http://www.w3.org/2000/svg" width=")" << characters.size() * kColumnWidth
      << R"(" height=")" << kTextHeight + (units * kRowHeight)
      << R"(" font-family="monospace" font-size="16" text-anchor="middle">)" << '\n'
      << R"(<rect width="100%" height="100%" fill="white"/>)" << '\n';
  for (size_t column = 0; column < characters.size(); ++column) {
    const size_t left = column * kColumnWidth;
    svg << R"(<text x=")" << left + (kColumnWidth / 2) << R"(" y="16">)"
        << as_xml(characters[column]) << "</text>\n";
    for (size_t unit = 0; unit < units; ++unit) {
      svg << R"(<rect x=")" << left << R"(" y=")" << kTextHeight + (unit * kRowHeight)
          << R"(" width=")" << kColumnWidth << R"(" height=")" << kRowHeight
          << R"(" fill="navy" opacity=")"
          << std::round(openness[(column * units) + unit] * 100) / 100 << "\"/>\n";
    }
  }
  svg << "</svg>\n";
  return svg.str();
}
