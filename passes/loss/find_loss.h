#pragma once

#include <mlir/IR/BuiltinOps.h>

#include <optional>
#include <string>

namespace baton {

/// Makes the step function report its loss instead of returning its outputs. `loss_output` is the name or
/// the number of an output. Throws a UserError unless exactly one output can be the loss.
///
/// With `predicts`, there may be no loss, and every output is offered as a prediction.
void find_loss(mlir::ModuleOp module, const std::optional<std::string>& loss_output, bool predicts = false);

}  // namespace baton
