#pragma once

#include "passes/codegen/elements.h"
#include "runtime/program/quantization.h"

namespace baton::codegen {

/// The codes of a packed group from `column` on, times the group's scale: a vector of `lanes` floats.
/// `column` is a multiple of `lanes`.
mlir::Value decode(Builder& b, const Elements& group, const Quantization& quantization, mlir::Value column,
                   int lanes);

}  // namespace baton::codegen
