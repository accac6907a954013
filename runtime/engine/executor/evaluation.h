#pragma once

#include <ATen/core/stack.h>

#include <functional>

#include "runtime/engine/executor/operation.h"

// How the forward functions differ when they evaluate a model instead of training it.
namespace baton {

/// The metrics that evaluation adds where the model has one classification loss.
inline constexpr const char* kCorrectLabels = "$correct";
inline constexpr const char* kCountedLabels = "$counted";
inline constexpr const char* kLabelWeight = "$weight";

bool counts_labels(const Program& program);

/// Sees a call's arguments first. Returns whether it has replaced them with the results.
using EvaluationHook = std::function<bool(torch::jit::Stack&)>;

/// Null for a call that evaluates as it trains.
EvaluationHook evaluation_hook(const Instruction& call, Context& context);

}  // namespace baton
