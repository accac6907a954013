#pragma once

#include <mlir/IR/OpImplementation.h>

// The custom directives of ops.td. TableGen dictates their names.
namespace baton::ir {

/// A tensor type without the dialect's prefix, or `none`.
mlir::ParseResult parseTensor(mlir::AsmParser& parser, mlir::Type& type);
void printTensor(mlir::AsmPrinter& printer, mlir::Operation* op, mlir::Type type);

mlir::ParseResult parseTensorAttr(mlir::AsmParser& parser, mlir::TypeAttr& type);
void printTensorAttr(mlir::AsmPrinter& printer, mlir::Operation* op, mlir::TypeAttr type);

/// A string without quotes.
mlir::ParseResult parseWord(mlir::AsmParser& parser, mlir::StringAttr& word);
void printWord(mlir::AsmPrinter& printer, mlir::Operation* op, mlir::StringAttr word);

}  // namespace baton::ir
