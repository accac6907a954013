#include <algorithm>

#include "compiler/ir/arguments.h"
#include "compiler/ir/dialect.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"

namespace baton::ir {
namespace {

/// Operands are numbered in the order in which the arguments name them.
bool numbers_operands_in_order(const std::vector<Argument>& arguments, int& count) {
  return std::ranges::all_of(arguments, [&](const Argument& argument) {
    if (argument.kind == Argument::Kind::value) return argument.value == count++;
    return numbers_operands_in_order(argument.list, count);
  });
}

mlir::LogicalResult verify_weight_use(mlir::Operation* op, mlir::FlatSymbolRefAttr name, mlir::Value value,
                                      std::optional<WeightRole> role, mlir::SymbolTableCollection& symbols) {
  auto weight = symbols.lookupNearestSymbolFrom<WeightOp>(op, name);
  if (!weight) return op->emitOpError() << "names " << name << ", which is no weight";
  const Weight declared = weight.declaration();
  const TensorType& used = type_of(value);
  if (used.shape != declared.type.shape ||
      (used.dtype != declared.computed_type() && !(declared.is_parameter() && is_half(used.dtype)))) {
    return op->emitOpError() << "uses " << to_string(type_of(value)) << " for a weight of type "
                             << to_string(declared.type.as(declared.computed_type()));
  }
  if (role && weight.weight_role() != *role) {
    return op->emitOpError() << "needs a " << name_of(*role) << " weight, but " << name << " is "
                             << weight.getRole();
  }
  return mlir::success();
}

mlir::LogicalResult verify_rows(mlir::Operation* op, ArgumentsAttr rows, mlir::Value value) {
  const std::vector<Size>& shape = type_of(value).shape;
  if (rows.getList().size() == 3) {
    const RowAxis layout = to_row_axis(rows);
    if (layout.axis >= 0 && layout.axis < std::ssize(shape) && shape[layout.axis] == layout.size())
      return mlir::success();
  }
  return op->emitOpError("needs <axis, outer, inner>, where that axis has outer * n * inner elements");
}

}  // namespace

AtenOp made_by(mlir::Value value, llvm::StringRef family) {
  auto call = value.getDefiningOp<AtenOp>();
  return call && call.family() == family ? call : nullptr;
}

bool is_view(mlir::Operation* op) {
  auto call = mlir::dyn_cast_if_present<AtenOp>(op);
  return call && schema_of(call.getCallee()).returns().front().alias_info() != nullptr;
}

AtenOp build_call(mlir::OpBuilder& builder, mlir::Location location, llvm::StringRef callee,
                  std::vector<Argument> arguments, mlir::ValueRange operands, mlir::TypeRange results) {
  append_defaults(schema_of(callee), arguments);
  return builder.create<AtenOp>(location, results, callee,
                                ArgumentsAttr::get(builder.getContext(), std::move(arguments)), operands);
}

RowAxis to_row_axis(ArgumentsAttr rows) {
  const std::vector<Argument>& list = rows.getList();
  return {list[0].integer.fixed, list[1].integer, list[2].integer};
}

ArgumentsAttr to_attribute(mlir::MLIRContext* context, RowAxis rows) {
  return ArgumentsAttr::get(context, sizes({{.fixed = rows.axis}, rows.outer, rows.inner}).list);
}

const Argument* AtenOp::argument(llvm::StringRef name) {
  const std::optional<int> index = schema_of(getCallee()).argumentIndexWithName(name);
  return index ? &arguments()[*index] : nullptr;
}

mlir::Value AtenOp::operand(llvm::StringRef name) {
  const Argument* found = argument(name);
  return found != nullptr && found->kind == Argument::Kind::value ? getOperand(found->value) : nullptr;
}

void AtenOp::set_argument(llvm::StringRef name, Argument argument) {
  std::vector<Argument> changed = arguments();
  changed.at(this->argument(name) - arguments().data()) = std::move(argument);
  setPatternAttr(ArgumentsAttr::get(getContext(), std::move(changed)));
}

mlir::LogicalResult AtenOp::verify() {
  const std::optional<c10::OperatorHandle> handle = find_operator(getCallee());
  if (!handle) return emitOpError() << "calls the unknown operator " << getCallee();
  const c10::FunctionSchema& schema = handle->schema();
  if (schema.is_mutable()) return emitOpError() << "calls " << getCallee() << ", which changes its operands";
  if (arguments().size() != schema.arguments().size()) {
    return emitOpError() << "has " << arguments().size() << " arguments for " << c10::toString(schema);
  }
  for (const auto& [given, declared] : llvm::zip(arguments(), schema.arguments())) {
    if (!fits(given, declared)) {
      return emitOpError() << "needs a " << declared.type()->str() << " for '" << declared.name() << "'";
    }
  }
  int count = 0;
  if (!numbers_operands_in_order(arguments(), count) || std::cmp_not_equal(count, getNumOperands())) {
    return emitOpError("must name each operand once, in order");
  }
  const bool returns_list = std::ranges::any_of(schema.returns(), [](const c10::Argument& result) {
    return result.type()->kind() == c10::TypeKind::ListType;
  });
  if (getNumResults() == 0 || (!returns_list && getNumResults() != schema.returns().size())) {
    return emitOpError() << "has " << getNumResults() << " results for " << c10::toString(schema);
  }
  return mlir::success();
}

WeightRole WeightOp::weight_role() { return role_named(getRole()).value_or(WeightRole::constant); }

const TensorType& WeightOp::tensor_type() {
  return mlir::cast<ValueType>(getTypeAttr().getValue()).getTensor();
}

Weight WeightOp::declaration() {
  Weight weight{.name = getSymName().str(),
                .type = tensor_type(),
                .role = weight_role(),
                .computed = dtype_named(getComputed().value_or("")),
                .hollow = getHollow(),
                .split = to_split(getSplitAttr(), tensor_parallel_of(*this)),
                .unit = getUnit(),
                .dealt = static_cast<int>(getDealt().value_or(1))};
  if (weight.role == WeightRole::trained) weight.master = dtype_named(getMaster().value_or(""));
  if (const auto aliases = getAliases()) {
    for (const llvm::StringRef alias : aliases->getAsValueRange<mlir::StringAttr>())
      weight.aliases.emplace_back(alias);
  }
  return weight;
}

mlir::LogicalResult WeightOp::verify() {
  for (const std::optional<llvm::StringRef> name : {getComputed(), getMaster()}) {
    if (name && !dtype_named(*name)) return emitOpError() << "has the unknown element type " << *name;
  }
  if (!role_named(getRole())) return emitOpError() << "has the unknown role " << getRole();
  if (!tensor_type().is_fixed()) return emitOpError("cannot have a size that depends on the rows");
  return getSplit() ? verify_split(*this, declaration().split, tensor_type(), true) : mlir::success();
}

mlir::LogicalResult ConstantOp::verify() {
  const TensorType& type = type_of(getResult());
  if (!type.is_fixed() || !llvm::equal(type.sizes(0), getValue().getShapedType().getShape())) {
    return emitOpError("has a value of another shape than its result");
  }
  return mlir::success();
}

mlir::LogicalResult RandomOp::verify() {
  if (!llvm::is_contained({"uniform", "normal", "bernoulli", "dropout"}, getDistribution())) {
    return emitOpError() << "has the unknown distribution " << getDistribution();
  }
  return getRowsAttr() ? verify_rows(*this, getRowsAttr(), getResult()) : mlir::success();
}

mlir::LogicalResult RowsOfOp::verify() { return verify_rows(*this, getRowsAttr(), getResult()); }

mlir::LogicalResult LiveOp::verify() {
  return type_of(getMarks()).dtype == DType::boolean ? mlir::success() : emitOpError("needs truth values");
}

int PlacesOp::variable() { return type_of(getResult()).shape[0].variables().front().number; }

mlir::LogicalResult PlacesOp::verify() {
  const TensorType& type = type_of(getResult());
  const std::vector<Factor> variables = product_of(type.shape).variables();
  if (!variables.empty() && variables[0].kind == Factor::Kind::count &&
      type == TensorType{DType::i64, {Size::of(variables[0])}})
    return mlir::success();
  return emitOpError("gives i64 of the size of one count");
}

mlir::LogicalResult ReportOp::verify() {
  const TensorType& type = type_of(getValue());
  return type.is_fixed() && type.elements(0) == 1 ? mlir::success() : emitOpError("needs a single element");
}

mlir::LogicalResult TaskOp::verify() {
  return phase_named(getPhase()) ? mlir::success() : emitOpError() << "has the unknown phase " << getPhase();
}

mlir::LogicalResult ReadOp::verifySymbolUses(mlir::SymbolTableCollection& symbolTable) {
  return verify_weight_use(*this, getWeightAttr(), getResult(), std::nullopt, symbolTable);
}

mlir::LogicalResult WriteOp::verifySymbolUses(mlir::SymbolTableCollection& symbolTable) {
  return verify_weight_use(*this, getWeightAttr(), getValue(), WeightRole::buffer, symbolTable);
}

mlir::LogicalResult AccumulateOp::verifySymbolUses(mlir::SymbolTableCollection& symbolTable) {
  return verify_weight_use(*this, getWeightAttr(), getValue(), WeightRole::trained, symbolTable);
}

mlir::LogicalResult CallOp::verifySymbolUses(mlir::SymbolTableCollection& symbolTable) {
  if (symbolTable.lookupNearestSymbolFrom<mlir::func::FuncOp>(*this, getFunctionAttr()))
    return mlir::success();
  return emitOpError() << "names " << getFunctionAttr() << ", which is no function";
}

}  // namespace baton::ir
