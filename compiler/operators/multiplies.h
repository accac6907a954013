#pragma once

#include "compiler/ir/dialect.h"

namespace baton::operators {

/// `count` multiplies of an [m, k] by a [k, n] matrix.
struct Multiplies {
  double count = 0;
  double m = 1;
  double n = 1;
  double k = 1;
};

// The rules that the table of operators names.
namespace multiplies {

Multiplies attention(ir::OperatorCall call, std::int64_t rows);
Multiplies attention_backward(ir::OperatorCall call, std::int64_t rows);
Multiplies convolution(ir::OperatorCall call, std::int64_t rows);
Multiplies convolution_backward(ir::OperatorCall call, std::int64_t rows);
/// With even loads.
Multiplies experts(ir::OperatorCall call, std::int64_t rows);
Multiplies head_loss(ir::OperatorCall call, std::int64_t rows);
Multiplies matrices(ir::OperatorCall call, std::int64_t rows);
Multiplies recurrence(ir::OperatorCall call, std::int64_t rows);
Multiplies recurrence_backward(ir::OperatorCall call, std::int64_t rows);

}  // namespace multiplies
}  // namespace baton::operators
