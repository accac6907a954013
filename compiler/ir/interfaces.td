#ifndef BATON_INTERFACES_TD
#define BATON_INTERFACES_TD

include "mlir/IR/OpBase.td"

def Baton_OperatorCall : OpInterface<"OperatorCall"> {
  let cppNamespace = "::baton::ir";
  let description = [{
    An operation that a rank runs as one operator of LibTorch's dispatcher: `baton.aten`, or one of Baton's own.
    The table in `compiler/operators` has its rules for sharding and cost.
  }];
  let methods = [
    InterfaceMethod<"The operator, without `aten::`.", "::llvm::StringRef", "getCallee">,
    InterfaceMethod<"The arguments in the order of its schema.", "::baton::ir::ArgumentsAttr", "getPattern">,
    InterfaceMethod<"Replaces the arguments that are no operands.", "void", "setPatternAttr",
                    (ins "::baton::ir::ArgumentsAttr":$pattern)>,
  ];
  let extraClassDeclaration = [{
    /// The operator without its overload: `sum` for `sum.dim_IntList`.
    ::llvm::StringRef family() { return getCallee().split('.').first; }
    const ::std::vector<::baton::Argument>& arguments() { return getPattern().getList(); }
    /// Null if the schema has no argument of that name.
    const ::baton::Argument* argument(::llvm::StringRef name);
    /// Null unless that argument is an operand.
    ::mlir::Value operand(::llvm::StringRef name);
    void set_argument(::llvm::StringRef name, ::baton::Argument argument);

    unsigned getNumOperands() { return getOperation()->getNumOperands(); }
    ::mlir::OperandRange getOperands() { return getOperation()->getOperands(); }
    ::mlir::Value getOperand(unsigned number) { return getOperation()->getOperand(number); }
    void setOperand(unsigned number, ::mlir::Value value) { getOperation()->setOperand(number, value); }
    unsigned getNumResults() { return getOperation()->getNumResults(); }
    ::mlir::ResultRange getResults() { return getOperation()->getResults(); }
    ::mlir::Value getResult(unsigned number) { return getOperation()->getResult(number); }
    ::mlir::ResultRange::type_range getResultTypes() { return getOperation()->getResultTypes(); }
  }];
}

#endif  // BATON_INTERFACES_TD
