#include "compiler/ir/dialect.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/IR/DialectImplementation.h>

#include <bit>

#include "compiler/ir/assembly.h"

namespace baton {

llvm::hash_code hash_value(const TensorType& type) {
  llvm::hash_code hash = llvm::hash_value(type.dtype);
  for (const Size size : type.shape) hash = llvm::hash_combine(hash, size.per_sample, size.fixed, size.terms);
  return hash;
}

llvm::hash_code hash_value(const std::vector<Argument>& arguments) {
  llvm::hash_code hash = llvm::hash_value(arguments.size());
  for (const Argument& argument : arguments) {
    hash = llvm::hash_combine(hash, argument.kind, argument.integer.per_sample, argument.integer.fixed,
                              std::bit_cast<std::uint64_t>(argument.real), hash_value(argument.list));
  }
  return hash;
}

}  // namespace baton

#include "compiler/ir/dialect.cc.inc"
#define GET_TYPEDEF_CLASSES
#include "compiler/ir/types.cc.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/ir/attributes.cc.inc"
#include "compiler/ir/interfaces.cc.inc"
#define GET_OP_CLASSES
#include "compiler/ir/ops.cc.inc"

namespace baton::ir {

void BatonDialect::initialize() {
  addTypes<ValueType>();
  addAttributes<ArgumentsAttr>();
  addOperations<
#define GET_OP_LIST
#include "compiler/ir/ops.cc.inc"
      >();
}

void load_dialects(mlir::MLIRContext& context) {
  context.loadDialect<BatonDialect, mlir::func::FuncDialect>();
}

}  // namespace baton::ir
