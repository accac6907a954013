#pragma once

#include <cstdint>
#include <string>

#include "runtime/program/program.h"

namespace baton {

/// Why the program cannot train on, or else evaluate, a batch of so few rows. Empty if it can.
std::string what_bars_batch(const Program& program, std::int64_t rows, bool trains);

}  // namespace baton
