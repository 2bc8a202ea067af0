// Draws how open a gate was at each character of a line.
#pragma once

#include <span>
#include <string>

// An SVG picture with a column for each character, in UTF-8, and a row for each unit. `openness` is
// [characters, units], from 0 for white to 1 for dark.
std::string draw_gate(std::span<const std::string> characters, std::span<const float> openness);
