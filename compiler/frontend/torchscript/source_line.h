#pragma once

#include <torch/csrc/jit/frontend/source_range.h>

#include "compiler/frontend/model.h"

namespace baton {

/// The innermost line of the user's own code that a node comes from. Empty for a line of PyTorch itself.
Place source_line(const torch::jit::SourceRange& range);

}  // namespace baton
