#include "passes/quantize/mark_quantized.h"

#include <llvm/ADT/StringSet.h>

#include <numeric>

#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

/// Empty unless `value` is a weight, perhaps transposed or converted.
llvm::StringRef weight_behind(mlir::Value value) {
  while (auto call = value.getDefiningOp<ir::OperatorCall>()) {
    if (operators::of(call).axes != operators::axes::permutation &&
        !operators::has(call, operators::kConverts))
      return "";
    value = call.getOperand(0);
  }
  auto read = value.getDefiningOp<ir::ReadOp>();
  return read ? read.getWeight() : "";
}

/// Empty unless `op` is a linear layer, or one for each expert.
llvm::StringRef matrix_of(mlir::Operation* op) {
  if (auto experts = mlir::dyn_cast<ir::ExpertMmOp>(op)) return weight_behind(experts.getWeight());
  auto call = mlir::dyn_cast<ir::OperatorCall>(op);
  return call && (call.family() == "mm" || call.family() == "addmm") ? weight_behind(op->getOperands().back())
                                                                     : "";
}

/// A head leads to no other layer, and a router to the choice of experts.
llvm::StringSet<> hidden_matrices(mlir::Block& step) {
  llvm::StringSet<> hidden;
  llvm::StringSet<> others;
  llvm::DenseSet<mlir::Operation*> before_layer;
  llvm::DenseSet<mlir::Operation*> before_route;
  for (mlir::Operation& op : llvm::reverse(step)) {
    const llvm::StringRef matrix = matrix_of(&op);
    // The last layers of a model may be its experts.
    const bool is_hidden =
        mlir::isa<ir::ExpertMmOp>(op) || (before_layer.contains(&op) && !before_route.contains(&op));
    if (!matrix.empty()) (is_hidden ? hidden : others).insert(matrix);
    if (operators::has(&op, operators::kEmbedding)) others.insert(weight_behind(op.getOperand(0)));
    for (const mlir::Value operand : op.getOperands()) {
      if (!matrix.empty() || before_layer.contains(&op)) before_layer.insert(operand.getDefiningOp());
    }
    auto call = mlir::dyn_cast<ir::OperatorCall>(op);
    if (!call || operators::of(call).matmuls != nullptr) continue;
    if (!mlir::isa<ir::RouteOp>(op) && !before_route.contains(&op)) continue;
    for (const mlir::Value operand : op.getOperands()) before_route.insert(operand.getDefiningOp());
  }
  for (const llvm::StringRef name : others.keys()) hidden.erase(name);
  return hidden;
}

}  // namespace

void mark_quantized(mlir::ModuleOp module, const std::map<std::string, Quantization>& stored,
                    QuantizedFormat format, bool forward_only) {
  for (ir::WeightOp weight : module.getOps<ir::WeightOp>()) {
    const auto found = stored.find(weight.getSymName().str());
    if (found != stored.end() && weight.declaration().is_parameter()) weight.set_quantization(found->second);
  }
  if (format == QuantizedFormat::none) return;
  const llvm::StringSet<> hidden = hidden_matrices(ir::step_function(module).front());
  std::map<WeightRole, std::vector<ir::WeightOp>> by_role;
  for (ir::WeightOp weight : module.getOps<ir::WeightOp>()) {
    const TensorType& type = weight.tensor_type();
    if (hidden.contains(weight.getSymName()) && type.elements(0) > 0 && is_floating(type.dtype) &&
        !is_complex(type.dtype))
      by_role[weight.weight_role()].push_back(weight);
  }
  const WeightRole role =
      forward_only && !by_role.contains(WeightRole::frozen) ? WeightRole::trained : WeightRole::frozen;
  if (!by_role.contains(role)) {
    throw UserError(
        fmt::format("--quantize {} finds no frozen weight of a linear layer", name_of(format)),
        "freeze the model and train adapters, as --lora does; only frozen weights can be quantized");
  }
  for (ir::WeightOp weight : by_role[role]) {
    const TensorType& type = weight.tensor_type();
    const std::int64_t most =
        format == QuantizedFormat::nf4 ? Quantization::kNf4Block : Quantization::kLargestGroup;
    if (!weight.getQuantized())
      weight.set_quantization({.format = format,
                               .group = std::gcd(most, type.shape.back().fixed),
                               .decoded = is_half(type.dtype) ? type.dtype : DType::f32});
  }
}

}  // namespace baton
