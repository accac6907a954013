#pragma once

#include "runtime/io/data/dataset.h"
#include "runtime/program/program.h"

namespace baton {

/// Throws a UserError unless `data` has each of the program's inputs, in its shape and within its limits,
/// and in a type that converts to the input's without loss.
void check_data(const Dataset& data, const Program& program);

/// Tells data sets apart by the program's inputs.
std::uint64_t fingerprint(const Dataset& data, const Program& program);

}  // namespace baton
