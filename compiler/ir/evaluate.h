#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "compiler/ir/dialect.h"

namespace baton::ir {

/// Calls the operator through the dispatcher, on CPU tensors and with its sizes at `extent`. Gives a tensor
/// for each result.
std::vector<at::Tensor> evaluate(OperatorCall call, std::span<const at::Tensor> operands,
                                 const Extent& extent);

}  // namespace baton::ir
