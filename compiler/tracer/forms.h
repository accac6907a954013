#pragma once

#include "compiler/ir/dialect.h"
#include "compiler/tracer/call.h"

// The IR knows no strides and no memory, so many of ATen's operators come down to the same few there.
namespace baton::tracing {

/// A call as the IR writes it. Without a callee, the result is the operand.
struct Form {
  std::string callee;
  std::vector<Argument> arguments;
  std::vector<at::Tensor> operands;
};

Form form_of(const Call& call, const std::vector<at::Tensor>& results);

/// The view that gives result `index` of a view operator alone: a slice for a split, for example.
Form form_of_view(const Call& call, const std::vector<at::Tensor>& results, std::size_t index);

/// `whole` with the part that `view` shows replaced by `part`.
mlir::Value write_through(mlir::OpBuilder& builder, mlir::Location location, const Form& view,
                          mlir::Value whole, mlir::Value part);

/// What a call such as `zeros_like` fills its result with. Nothing for other calls.
std::optional<at::Scalar> fill_of(const Call& call);

/// The call that returns what a mutating call writes. Throws Untraceable where ATen has none.
Call functional_form(const Call& call);

}  // namespace baton::tracing
