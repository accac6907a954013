#pragma once

#include <mlir/IR/Location.h>

#include <string>

#include "compiler/frontend/model.h"

namespace baton::ir {

/// As text: `loc("encoder.0"("model.py":41:0))`.
mlir::Location to_location(mlir::MLIRContext* context, const Place& place);
Place place_of(mlir::Location location);

/// Such as `encoder.0 (model.py:41)`.
std::string describe(const Place& place);
/// Such as `softmax in encoder.0 (model.py:41)`.
std::string describe(mlir::Operation* op);

}  // namespace baton::ir
