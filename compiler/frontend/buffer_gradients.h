#pragma once

#include "compiler/frontend/model.h"

namespace baton {

/// Throws UserError if, after a run, an output has a gradient through what was written into a buffer. In
/// PyTorch that gradient would reach into earlier steps, so the file has most likely lost a `no_grad`.
void refuse_gradients_through_buffers(const Model& model, const std::vector<ModelOutput>& outputs);

}  // namespace baton
