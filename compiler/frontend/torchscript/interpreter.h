#pragma once

#include <ATen/core/function.h>
#include <ATen/core/ivalue.h>

#include <map>
#include <string>
#include <vector>

#include "compiler/frontend/model.h"

namespace baton {

using ModulePaths = std::map<const c10::ivalue::Object*, std::string>;

/// Runs a TorchScript function node by node. Unlike PyTorch's own interpreter, it does not optimise the
/// graph, says where it is, and leaves the modules' attributes as they were.
c10::IValue interpret(torch::jit::Function& function, const std::vector<c10::IValue>& arguments,
                      const ModulePaths& paths, RunObserver& observer);

}  // namespace baton
