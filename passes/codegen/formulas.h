#pragma once

#include <functional>

#include "compiler/ir/dialect.h"
#include "compiler/operators/expression.h"
#include "passes/codegen/target.h"

namespace baton::codegen {

using operators::Expression;
using operators::Node;
using operators::Term;

/// Whether `formula_of` takes this operation, with these arguments and types.
bool has_formula(mlir::Operation* op, Target target);

/// One element of the result. `value` gives one of each operand.
Term formula_of(mlir::Operation* op, Expression& expression, const std::function<Term(mlir::Value)>& value);

}  // namespace baton::codegen
