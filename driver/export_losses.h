#pragma once

#include <mlir/IR/BuiltinOps.h>

#include "compiler/frontend/model.h"

namespace baton {

/// Throws a UserError if the traced model shows a sign that its export has lost something that training
/// needs.
void refuse_export_losses(mlir::ModuleOp module, const Model& model, const std::vector<std::string>& freeze);

}  // namespace baton
