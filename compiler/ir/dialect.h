#pragma once

#include <llvm/ADT/Hashing.h>
#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/Dialect.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/IR/SymbolTable.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

#include "runtime/program/gpu.h"
#include "runtime/program/program.h"

namespace baton {

llvm::hash_code hash_value(const TensorType& type);
llvm::hash_code hash_value(const std::vector<Argument>& arguments);

}  // namespace baton

#include "compiler/ir/dialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "compiler/ir/types.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/ir/attributes.h.inc"
#include "compiler/ir/interfaces.h.inc"

namespace baton::ir {

/// For Baton's own operators: from the operands and attributes to the arguments of the schema, and back.
ArgumentsAttr pattern_of(mlir::Operation* op, llvm::StringRef callee);
void set_pattern(mlir::Operation* op, llvm::StringRef callee, ArgumentsAttr pattern);

}  // namespace baton::ir

#define GET_OP_CLASSES
#include "compiler/ir/ops.h.inc"

namespace baton::ir {

inline const TensorType& type_of(mlir::Value value) {
  return mlir::cast<ValueType>(value.getType()).getTensor();
}

using Shape = std::vector<Size>;

inline const Shape& shape_of(mlir::Value value) { return type_of(value).shape; }

inline bool is_tensor(mlir::Value value) { return mlir::isa<ValueType>(value.getType()); }

inline std::int64_t rank_of(mlir::Value value) { return std::ssize(type_of(value).shape); }

/// The call that makes `value`, if its operator is of `family`.
OperatorCall made_by(mlir::Value value, llvm::StringRef family);

/// Whether the results share the memory of operand 0, at least where its strides allow.
bool is_view(mlir::Operation* op);

/// Builds `baton.aten`, or the operation of one of Baton's own operators. Trailing arguments that are left
/// out take their defaults.
OperatorCall build_call(mlir::OpBuilder& builder, mlir::Location location, llvm::StringRef callee,
                        std::vector<Argument> arguments, mlir::ValueRange operands, mlir::TypeRange results);

SampleAxis to_sample_axis(ArgumentsAttr samples);
ArgumentsAttr to_attribute(mlir::MLIRContext* context, SampleAxis samples);

/// Loads the dialects that Baton's IR uses.
void load_dialects(mlir::MLIRContext& context);

}  // namespace baton::ir
