#pragma once

#include "runtime/io/data/dataset.h"
#include "runtime/program/program.h"

namespace baton {

/// Whether the samples differ in size along an axis, of which 0 is the one after that of the samples.
bool differs_along(const Dataset& data, const std::string& array, std::size_t axis);

/// Whether the input takes samples of other sizes than its type's.
bool takes_other_lengths(const Dataset& data, const Input& input);

/// Throws a UserError that names the first sample that is too long, or whose arrays differ in a length
/// that the model has only one of, and for a padding that the model cannot take.
void check_lengths(const Dataset& data, const std::vector<Input>& inputs);

}  // namespace baton
