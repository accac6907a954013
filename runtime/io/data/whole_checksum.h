#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>

#include "runtime/io/data/dataset.h"
#include "runtime/program/program.h"

namespace baton {

/// Reads all that the program takes from the data. Nothing once `stop` is requested.
std::optional<std::uint64_t> whole_checksum(const Dataset& data, const Program& program,
                                            const std::stop_token& stop);

}  // namespace baton
