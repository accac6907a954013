#pragma once

#include <array>
#include <string_view>

#include "compiler/frontend/onnx/graph.h"

namespace baton::onnx_frontend {

inline constexpr std::array<std::string_view, 3> control_flow_operators = {"If", "Loop", "Scan"};
bool is_control_flow(std::string_view op);

/// Runs a body whose inputs, and all stored tensors, are in `slots`. `uses` is from `count_uses`.
Values run_body(const Body& body, Values slots, const std::vector<int>& uses, RunObserver& observer);

}  // namespace baton::onnx_frontend
