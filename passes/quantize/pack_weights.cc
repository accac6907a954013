#include "passes/quantize/pack_weights.h"

#include <numeric>

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"

namespace baton {
namespace {

/// No group may lie across two tensor-parallel ranks.
Quantization fitted_to_split(const Weight& weight) {
  Quantization quantization = weight.quantization;
  if (weight.placement.tensor.axis != std::ssize(weight.type.shape) - (quantization.transposed ? 2 : 1))
    return quantization;
  for (const std::int64_t segment : weight.placement.tensor.segments)
    quantization.group =
        std::gcd(quantization.group, std::gcd(segment, weight.placement.tensor.chunk_of(segment)));
  return quantization;
}

/// The operands of a product that the operation can stand in for.
struct Product {
  mlir::Value left;
  mlir::Value right;
  mlir::Value bias;
  mlir::Value loads;
};

std::optional<Product> product_in(ir::OperatorCall call) {
  if (auto experts = mlir::dyn_cast<ir::ExpertMmOp>(*call))
    return Product{experts.getRouted(), experts.getWeight(), nullptr, experts.getLoads()};
  if (!operators::is_linear_layer(call)) return std::nullopt;
  if (call.family() == "mm") return Product{call.getOperand(0), call.getOperand(1)};
  return Product{call.getOperand(1), call.getOperand(2), call.getOperand(0)};
}

Argument text(std::string_view name) { return {.kind = Argument::Kind::text, .text = std::string(name)}; }

void take_packed(ir::OperatorCall call, const Product& product, const llvm::StringMap<Weight>& weights) {
  mlir::Value right = product.right;
  bool is_transposed = false;
  while (auto view = right.getDefiningOp<ir::OperatorCall>()) {
    if (operators::of(view).axes != operators::axes::permutation) return;
    const operators::AxisLabels labels = operators::axis_labels(view).value();
    if (product.loads && labels.results[0][0] != labels.operands[0][0]) return;
    is_transposed = is_transposed != (labels.results[0] != labels.operands[0]);
    right = view.getOperand(0);
  }
  auto read = right.getDefiningOp<ir::ReadOp>();
  if (!read || !weights.contains(read.getWeight())) return;
  const Weight& weight = weights.at(read.getWeight());
  const auto [format, group, transposed, decoded] = weight.quantization;
  mlir::OpBuilder before_read(read);
  mlir::Value packed = before_read.clone(*read)->getResult(0);
  packed.setType(ir::ValueType::get(call.getContext(), weight.kept_type()));
  mlir::OpBuilder builder(call);
  ir::OperatorCall replacement =
      ir::CallArguments({product.left, packed, product.bias, product.loads},
                        {text(name_of(format)), ir::integer(group), text(name_of(decoded)),
                         ir::flag(is_transposed != transposed)})
          .build(builder, call.getLoc(), ir::QuantizedMmOp::kCallee, call.getResultTypes());
  replacement->setDiscardableAttrs(call->getDiscardableAttrDictionary());
  call->replaceAllUsesWith(replacement);
}

}  // namespace

void pack_weights(mlir::ModuleOp module) {
  llvm::StringMap<Weight> weights;
  for (ir::WeightOp weight : module.getOps<ir::WeightOp>()) {
    if (!weight.getQuantized()) continue;
    weight.set_quantization(fitted_to_split(weight.declaration()));
    weights[weight.getSymName()] = weight.declaration();
  }
  if (weights.empty()) return;
  mlir::Block& step = ir::step_function(module).front();
  for (ir::OperatorCall call : llvm::to_vector(step.getOps<ir::OperatorCall>())) {
    if (const std::optional<Product> product = product_in(call)) take_packed(call, *product, weights);
  }
  ir::erase_dead_code(step);
  module.walk([&](ir::ReadOp read) {
    if (weights.contains(read.getWeight()) && ir::type_of(read).dtype != DType::u8)
      read->setAttr(ir::kDecodes, mlir::UnitAttr::get(module.getContext()));
  });
}

}  // namespace baton
