#pragma once

#include "driver/lengths.h"
#include "driver/options.h"

namespace baton {

/// Gives the arrays whose samples may be short their padding: a loss's labels what it ignores, and all else
/// 0. Appends those values to `notes`, and throws a UserError if the padding would count as labels.
void declare_padding(mlir::ModuleOp module, const LengthRequest& request, const CompileOptions& options,
                     std::vector<std::string>& notes);

}  // namespace baton
