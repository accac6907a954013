#include <mlir/Transforms/RegionUtils.h>

#include <algorithm>

#include "compiler/ir/arguments.h"
#include "compiler/ir/dialect.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"

namespace baton::ir {
namespace {

mlir::LogicalResult verify_weight_use(mlir::Operation* op, mlir::FlatSymbolRefAttr name, mlir::Value value,
                                      std::optional<WeightRole> role, mlir::SymbolTableCollection& symbols) {
  auto weight = symbols.lookupNearestSymbolFrom<WeightOp>(op, name);
  if (!weight) return op->emitOpError() << "names " << name << ", which is no weight";
  const Weight declared = weight.declaration();
  const TensorType& used = type_of(value);
  if (declared.quantization && mlir::isa<ReadOp>(op) && used == declared.kept_type()) return mlir::success();
  const bool fits = mlir::isa<AccumulateOp>(op) ? product_of(used.shape) == product_of(declared.type.shape)
                                                : used.shape == declared.type.shape;
  if (!fits ||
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

mlir::LogicalResult verify_samples(mlir::Operation* op, ArgumentsAttr samples, mlir::Value value) {
  const std::vector<Size>& shape = type_of(value).shape;
  if (samples.getList().size() == 3) {
    const SampleAxis layout = to_sample_axis(samples);
    if (layout.axis >= 0 && layout.axis < std::ssize(shape) && shape[layout.axis] == layout.size())
      return mlir::success();
  }
  return op->emitOpError("needs <axis, outer, inner>, where that axis has outer * n * inner elements");
}

}  // namespace

SampleAxis to_sample_axis(ArgumentsAttr samples) {
  const std::vector<Argument>& list = samples.getList();
  return {list[0].integer.fixed, list[1].integer, list[2].integer};
}

ArgumentsAttr to_attribute(mlir::MLIRContext* context, SampleAxis samples) {
  return ArgumentsAttr::get(context, sizes({{.fixed = samples.axis}, samples.outer, samples.inner}).list);
}

WeightRole WeightOp::weight_role() { return role_named(getRole()).value_or(WeightRole::constant); }

const TensorType& WeightOp::tensor_type() {
  return mlir::cast<ValueType>(getTypeAttr().getValue()).getTensor();
}

WeightPlacement WeightOp::placement() {
  const auto parts = static_cast<int>(getExpertParallel().value_or(1));
  const std::vector<Size>& shape = tensor_type().shape;
  return {.tensor = to_split(getSplitAttr(), tensor_parallel_of(*this)),
          .expert = split_of_experts(shape.empty() ? 0 : parts * shape[0].fixed, parts),
          .unit = getUnit()};
}

void WeightOp::divide(MeshAxis axis, const Split& split) {
  setTypeAttr(mlir::TypeAttr::get(ValueType::get(getContext(), split.part_of(tensor_type()))));
  if (axis == MeshAxis::expert) return setExpertParallel(split.parts);
  setSplitAttr(to_attribute(getContext(), split));
}

Weight WeightOp::declaration() {
  Weight weight{.name = getSymName().str(),
                .type = tensor_type(),
                .role = weight_role(),
                .computed = dtype_named(getComputed().value_or("")),
                .is_meta = getIsMeta(),
                .placement = placement()};
  if (weight.role == WeightRole::trained) weight.master = dtype_named(getMaster().value_or(""));
  if (const auto aliases = getAliases()) {
    for (const llvm::StringRef alias : aliases->getAsValueRange<mlir::StringAttr>())
      weight.aliases.emplace_back(alias);
  }
  if (const auto format = getQuantized()) {
    weight.quantization = {format_named(*format), std::max<std::int64_t>(1, getGroup().value_or(1)),
                           getTransposed(), dtype_named(getDecoded().value_or("")).value_or(DType::f32)};
  }
  return weight;
}

void WeightOp::set_quantization(const Quantization& quantization) {
  setQuantized(name_of(quantization.format));
  setGroup(quantization.group);
  setTransposed(quantization.transposed);
  setDecoded(name_of(quantization.decoded));
}

mlir::LogicalResult WeightOp::verify() {
  for (const std::optional<llvm::StringRef> name : {getComputed(), getMaster()}) {
    if (name && !dtype_named(*name)) return emitOpError() << "has the unknown element type " << *name;
  }
  if (!role_named(getRole())) return emitOpError() << "has the unknown role " << getRole();
  if (!tensor_type().is_fixed()) return emitOpError("cannot have a size that depends on the samples");
  return getSplit() ? verify_split(*this, placement().tensor, tensor_type(), true) : mlir::success();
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
  return getSamplesAttr() ? verify_samples(*this, getSamplesAttr(), getResult()) : mlir::success();
}

mlir::LogicalResult SamplesOfOp::verify() { return verify_samples(*this, getSamplesAttr(), getResult()); }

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

const TensorType& FusionOp::domain_type() { return mlir::cast<ValueType>(getDomain()).getTensor(); }

llvm::SmallVector<mlir::Value> FusionOp::inputs() {
  llvm::SetVector<mlir::Value> values;
  mlir::getUsedValuesDefinedAbove(getChain(), getChain(), values);
  return llvm::to_vector(values);
}

mlir::OperandRange FusionOp::yielded() { return getBody()->getTerminator()->getOperands(); }

bool FusionOp::has_columns(mlir::Value value) {
  const auto columns = [](const Shape& shape) { return shape.empty() ? kOne : shape.back(); };
  const Size own = columns(shape_of(value));
  // A GPU's kernel also reads slices of wider operands.
  if ((*this)->getParentOfType<mlir::ModuleOp>()->hasAttr(kForGpu)) return own != kOne;
  return product_of(shape_of(value)) != kOne && own == columns(domain_type().shape);
}

mlir::LogicalResult FusionOp::verify() {
  auto yield = getBody()->empty() ? nullptr : mlir::dyn_cast<YieldOp>(getBody()->back());
  return yield && yield.getValues().getTypes() == getResultTypes() ? mlir::success()
                                                                   : emitOpError("must yield its results");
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
