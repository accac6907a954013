#pragma once

#include <mlir/IR/OpImplementation.h>

// The custom directives of ops.td. TableGen dictates their names.
namespace baton::ir {

/// A tensor type without the dialect's prefix, or `none`.
mlir::ParseResult parseTensor(mlir::AsmParser& parser, mlir::Type& type);
void printTensor(mlir::AsmPrinter& printer, mlir::Operation* op, mlir::Type type);

mlir::ParseResult parseTensorAttr(mlir::AsmParser& parser, mlir::TypeAttr& type);
void printTensorAttr(mlir::AsmPrinter& printer, mlir::Operation* op, mlir::TypeAttr type);

mlir::ParseResult parseTensors(mlir::AsmParser& parser, llvm::SmallVectorImpl<mlir::Type>& types);
void printTensors(mlir::AsmPrinter& printer, mlir::Operation* op, mlir::TypeRange types);

/// A string without quotes.
mlir::ParseResult parseWord(mlir::AsmParser& parser, mlir::StringAttr& word);
void printWord(mlir::AsmPrinter& printer, mlir::Operation* op, mlir::StringAttr word);

/// The syntax that all of operator_ops.td shares.
mlir::ParseResult parse_operator_op(mlir::OpAsmParser& parser, mlir::OperationState& result,
                                    llvm::StringRef callee);
void print_operator_op(mlir::OpAsmPrinter& printer, mlir::Operation* op);

}  // namespace baton::ir
