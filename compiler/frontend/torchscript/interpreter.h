#pragma once

#include <ATen/core/function.h>
#include <ATen/core/ivalue.h>

#include <map>
#include <string>
#include <vector>

#include "compiler/frontend/model.h"

namespace baton {

using ModulePaths = std::map<const c10::ivalue::Object*, std::string>;

struct Interpreted {
  c10::IValue result;
  /// Whether code of the model's own found `self.training` to be true.
  bool asks_for_mode = false;
};

/// Runs a TorchScript function node by node. Unlike PyTorch's own interpreter, it does not optimise the
/// graph, says where it is, and leaves the modules' attributes as they were.
Interpreted interpret(torch::jit::Function& function, const std::vector<c10::IValue>& arguments,
                      const ModulePaths& paths, RunObserver& observer);

}  // namespace baton
