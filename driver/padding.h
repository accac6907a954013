#pragma once

#include "driver/lengths.h"

namespace baton {

/// Gives the arrays whose rows may be short their padding: a loss's labels what it ignores, and all else 0.
/// Appends those values to `notes`, and warns where the padding will count as labels.
void declare_padding(mlir::ModuleOp module, const LengthRequest& request, std::vector<std::string>& notes);

}  // namespace baton
