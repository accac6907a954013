#pragma once

#include "compiler/frontend/frontend.h"
#include "driver/lengths.h"

namespace baton {

/// Traces the model on the arrays' own types, or else on those that it declares or that such data usually
/// has. Gives them lengths as `lengths` asks. Leaves the types that it took in `request`. Whether the data
/// fits them is for `check_data` to say.
mlir::OwningOpRef<mlir::ModuleOp> trace_with_fitting_types(mlir::MLIRContext& context, Model& model,
                                                           LengthRequest lengths, TraceRequest& request,
                                                           std::vector<std::string>& notes);

}  // namespace baton
