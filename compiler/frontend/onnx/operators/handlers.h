#pragma once

#include <map>
#include <string_view>
#include <variant>

#include "compiler/frontend/onnx/operators/call.h"

namespace baton::onnx_frontend {

/// Computes an operator's only result, or all of its results. It may leave out those that are not wanted.
using Handler = std::variant<Tensor (*)(const Call&), Values (*)(const Call&)>;
using Handlers = std::map<std::string_view, Handler>;

/// The handlers of all families, by the operator's name. Control flow is the interpreter's.
const Handlers& all_handlers();

/// No operator of ONNX, but what PyTorch's exporters spell out. Its operands are the query, the transposed
/// key, the value, a factor for each of the first two, and optionally a mask and the settings of a Dropout.
Tensor scaled_dot_product(const Call& call);

Handlers activation_handlers();
Handlers arithmetic_handlers();
Handlers attention_handlers();
Handlers convolution_handlers();
Handlers creation_handlers();
Handlers indexing_handlers();
Handlers normalization_handlers();
Handlers recurrent_handlers();
Handlers reduction_handlers();
Handlers resampling_handlers();
Handlers sequence_handlers();
Handlers shape_handlers();
Handlers signal_handlers();
Handlers training_handlers();

}  // namespace baton::onnx_frontend
