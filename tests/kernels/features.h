// What of the back end a program uses, so that random tests can show that they reach it.
#pragma once

#include <set>
#include <string>

#include "cells/cpu/run.h"

namespace tenter::testing {

using Features = std::set<std::string>;

std::string name_of_target(const cpu::CodeTarget& target);

void add_features(const cpu::Program& program, const cpu::Arguments& arguments, Features& features);

// Those inside the machine code, which only another lowering shows.
void add_code_features(const ir::Graph& pass, const cpu::Variant& variant, Features& features);

}  // namespace tenter::testing
