#pragma once

#include <set>
#include <string>
#include <vector>

#include "compiler/frontend/frontend.h"
#include "passes/cost/device.h"

namespace baton {

/// What a freshly traced model shows that its export has lost, and the `--freeze` patterns that miss their
/// aim.
std::vector<std::string> warnings_about(mlir::ModuleOp module, const Model& model,
                                        const std::vector<std::string>& freeze);

/// Where tensor parallelism was asked for and will not pay.
std::vector<std::string> warnings_about_split(mlir::ModuleOp module, const DeviceDescription& device);

}  // namespace baton
