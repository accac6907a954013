#pragma once

#include "driver/check/check.h"
#include "driver/check/kinks.h"
#include "runtime/engine/step/in_process.h"

namespace baton {

/// Runs the whole batch through the uncut model under LibTorch's autograd. From `program` it takes only the
/// random numbers and the micro-batches over which batch norm takes its statistics.
/// Each trained weight of the model has a gradient, which is undefined if the loss does not reach it.
StepGradients reference_gradients(Model& model, const Program& program, const CheckRequest& request,
                                  Kinks* kinks = nullptr);

}  // namespace baton
