#pragma once

#include <cstdint>
#include <string>

#include "runtime/program/program.h"

namespace baton {

/// Why the program cannot train on, or else evaluate, a batch of so few samples. Empty if it can.
std::string what_bars_batch(const Program& program, std::int64_t samples, bool trains);

}  // namespace baton
