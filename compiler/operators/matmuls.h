#pragma once

#include "compiler/ir/dialect.h"

namespace baton::operators {

/// `count` matmuls of an [m, k] by a [k, n] matrix.
struct Matmuls {
  double count = 0;
  double m = 1;
  double n = 1;
  double k = 1;
};

/// A matmul, with or without a bias for each column.
bool is_linear_layer(ir::OperatorCall call);

// The rules that the table of operators names.
namespace matmuls {

Matmuls attention(ir::OperatorCall call, std::int64_t samples);
Matmuls attention_backward(ir::OperatorCall call, std::int64_t samples);
Matmuls convolution(ir::OperatorCall call, std::int64_t samples);
Matmuls convolution_backward(ir::OperatorCall call, std::int64_t samples);
/// With even loads.
Matmuls experts(ir::OperatorCall call, std::int64_t samples);
Matmuls quantized(ir::OperatorCall call, std::int64_t samples);
Matmuls head_loss(ir::OperatorCall call, std::int64_t samples);
Matmuls linear_attention(ir::OperatorCall call, std::int64_t samples);
Matmuls linear_attention_backward(ir::OperatorCall call, std::int64_t samples);
Matmuls matrices(ir::OperatorCall call, std::int64_t samples);
Matmuls recurrence(ir::OperatorCall call, std::int64_t samples);
Matmuls recurrence_backward(ir::OperatorCall call, std::int64_t samples);

}  // namespace matmuls
}  // namespace baton::operators
