#pragma once

#include "compiler/frontend/onnx/graph.h"

namespace baton::onnx_frontend {

struct Decision {
  WeightRole role = WeightRole::constant;
  std::string reason;
  /// Its elements decide a shape or a branch, so they must be readable while the model is traced.
  bool is_setting = false;
  /// Batch norm reads it as a running statistic.
  bool is_statistic = false;
};

/// Decides what each tensor of `graph.stored` is, since ONNX stores weights and constants alike.
/// Where the file leaves a doubt, a note names the tensors.
std::vector<Decision> decide_roles(Graph& graph);

}  // namespace baton::onnx_frontend
