#pragma once

#include <functional>

#include "compiler/ir/dialect.h"

namespace baton::samples {

/// Writes each mean over the samples as a sum and a division, and makes a tensor of each count of samples
/// that takes part in arithmetic. Those counts can then be the whole batch's.
void expose_sums(mlir::Block& step);

/// In a call such as `div`, puts `replace(number)` in the place of each number for which that is not null.
void replace_numbers(ir::OperatorCall call, const std::function<mlir::Value(const Argument&)>& replace);

}  // namespace baton::samples
